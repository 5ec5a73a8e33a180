package lockfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/pkghash"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// CoverPackage reports whether the hashes cover more than the executable.
func (h Hashes) CoverPackage() bool { return h.Package != "" || h.Archive != "" }

// KeptArchive returns where a package's archive, of any kind, is kept. That is needed only if the
// lock's hashes describe the archive and not the unpacked files, which are then compared with
// the archive.
func KeptArchive(packageDir string) string {
	return filepath.Join(filepath.Dir(packageDir), "."+filepath.Base(packageDir)+".zip")
}

// Measure hashes an executable and, if whole is set, the directory that holds it.
func Measure(program string, whole bool) (Hashes, error) {
	if !whole {
		sum, err := pkghash.File(program)
		return Hashes{Program: ProgramPrefix + sum}, plaintext.Error(err)
	}
	files, err := readPackage(filepath.Dir(program), nil)
	if err != nil {
		return Hashes{}, err
	}
	return HashesOf(program, files)
}

// HashesOf returns the hashes of an executable and of its package, whose files have been read.
func HashesOf(program string, files pkghash.Files) (_ Hashes, err error) {
	// A program can be large, so it is read again only if its sum is that of a link.
	sum := files[filepath.Base(program)]
	if info, statErr := os.Lstat(program); statErr != nil || !info.Mode().IsRegular() || sum == "" {
		sum, err = pkghash.File(program)
	}
	return Hashes{Program: ProgramPrefix + sum, Package: files.Hash()}, plaintext.Error(err)
}

// readPackage takes a file that no package can have for a change to the package.
func readPackage(dir string, known pkghash.Files) (pkghash.Files, error) {
	files, err := pkghash.ReadDir(context.Background(), dir, known)
	if errors.Is(err, pkghash.ErrIrregular) {
		err = fmt.Errorf("%w: %w", process.ErrChecksum, err)
	}
	return files, plaintext.Error(err)
}

// Verify checks an installed executable, and its package if the hashes cover that.
// It returns what it measured. A mismatch is [process.ErrChecksum].
func (h Hashes) Verify(program string) (Hashes, error) {
	got, err := Measure(program, h.CoverPackage())
	if err != nil {
		return Hashes{}, err
	}
	if h.Program != "" && got.Program != h.Program {
		return Hashes{}, fmt.Errorf("%w: %s has SHA-256 %s, but the lock file has %s", process.ErrChecksum,
			program, strings.TrimPrefix(got.Program, ProgramPrefix), strings.TrimPrefix(h.Program, ProgramPrefix))
	}
	if !h.CoverPackage() || got.Package == h.Package {
		return got, nil
	}
	dir := filepath.Dir(program)
	want, err := h.hashOfUnpacked(KeptArchive(dir))
	if err != nil {
		return Hashes{}, err
	}
	return got, comparePackage(dir, got.Package, want)
}

// VerifyPackage checks that the files in dir have an "h1:" hash. It does not read those in known.
func VerifyPackage(dir, want string, known pkghash.Files) error {
	files, err := readPackage(dir, known)
	if err != nil {
		return err
	}
	return comparePackage(dir, files.Hash(), want)
}

func comparePackage(dir, got, want string) error {
	if got == want {
		return nil
	}
	return fmt.Errorf("%w: a file in %s has been changed, added or removed: "+
		"the package has the hash %s, but was pinned with %s", process.ErrChecksum, dir, got, want)
}

// hashOfUnpacked returns the hash that the unpacked files must have. It
// takes that from a kept archive only if the archive is the one that is locked.
func (h Hashes) hashOfUnpacked(kept string) (string, error) {
	sum, err := pkghash.File(kept)
	switch {
	case errors.Is(err, fs.ErrNotExist) && h.Package != "":
		return h.Package, nil
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%w: the lock file has only the hash of the plugin's archive, and %s is missing",
			process.ErrChecksum, kept)
	case err != nil:
		return "", err
	case h.Archive != "" && h.Archive != ArchivePrefix+sum:
		return "", fmt.Errorf("%w: %s has the hash %s, but the lock file has %s",
			process.ErrChecksum, kept, ArchivePrefix+sum, h.Archive)
	}
	unpacked, asListed, err := archive.HashBothWays(context.Background(), kept)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w: %s: %w", process.ErrChecksum, kept, err)
	case h.Package != "" && h.Package != asListed:
		return h.Package, nil
	}
	return unpacked, nil
}
