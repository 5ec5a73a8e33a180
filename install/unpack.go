package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/inuse"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/pkghash"
	"github.com/goplugin/goplugin/internal/release"
)

// unpack builds the package in the job's tree, and notes what must move from there.
func (j *job) unpack(ctx context.Context, download, sum string) error {
	if err := j.checkHashes(lockfile.Hashes{Archive: sum}); err != nil { // An archive is not even opened before this.
		return err
	}
	relative := j.packageDir()
	dir := filepath.Join(j.tree, relative)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	zipPath, err := archive.AsZip(ctx, download, j.archives[j.Platform].Program)
	if err != nil {
		return err
	}
	written, err := archive.Unpack(ctx, zipPath, dir)
	if err != nil {
		return err
	}
	program, err := j.findProgram(dir)
	if err != nil {
		return err
	}
	files, err := pkghash.ReadDir(ctx, dir, written)
	if err != nil {
		return err
	}
	got, err := lockfile.HashesOf(program, files)
	if err != nil {
		return err
	}
	if err := j.checkFiles(ctx, got, zipPath); err != nil {
		return err
	}
	if err := j.planReplacement(ctx, relative, filepath.Base(program), files); err != nil {
		return err
	}
	hashes, _ := j.pinned()
	if j.mode != restore {
		hashes = j.next.Platforms[j.Platform]
		hashes.Package = cmp.Or(hashes.Package, j.archives[j.Platform].Hashes.Package, got.Package)
		j.next.Platforms[j.Platform] = hashes
		if err := j.pinProgram(dir, got.Program); err != nil {
			return err
		}
	}
	if hashes.CoverPackage() && hashes.Package != got.Package {
		kept := lockfile.KeptArchive(relative)
		j.moveFirst(kept) // With the archive, discovery can tie the files to the hashes in the lock.
		if err := os.Rename(download, filepath.Join(j.tree, kept)); err != nil {
			return err
		}
	}
	// Running hosts have their locks on the inventory, which therefore stays if it is right.
	if !maps.Equal(readInventory(filepath.Join(j.Dir, relative)), files) {
		j.moveFirst(inuse.Inventory(relative))
	}
	return writeInventory(dir, files)
}

// planReplacement compares the new package with what is at its place in Dir. Those files may be in
// use, so they are replaced only if they are wrong.
func (j *job) planReplacement(ctx context.Context, relative, program string, files pkghash.Files) (err error) {
	dir := filepath.Join(j.Dir, relative)
	installed := filepath.Join(dir, program)
	present, hashErr := pkghash.ReadDir(ctx, dir, nil)
	if err := ctx.Err(); err != nil {
		return err
	}
	if j.program != installed || hashErr != nil || !maps.Equal(present, files) {
		j.moves = []string{relative}
		_, pinned := j.pinned()
		if pinned && !errors.Is(hashErr, fs.ErrNotExist) {
			j.status = Repaired
		}
		// A program that differs from the lock is damaged. With no lock, it may be someone's own
		// build.
		isOwn := func(name string) bool { return pinned && name == program || files.Has(dir, name) }
		err = j.replaced.survey(dir, ".", isOwn)
	}
	j.program, j.files = installed, files.Hash()
	return err
}

// moveFirst puts a file that lies beside the package in place before the package.
func (j *job) moveFirst(path string) {
	// If the version's directory is new, the file arrives with that directory.
	if _, err := os.Lstat(filepath.Join(j.Dir, filepath.Dir(path))); err == nil {
		j.moves = slices.Insert(j.moves, 0, path)
	}
}

// pinProgram locks the program's own hash if other files are named like it. Their modes
// then decide which of them discovery takes, and the package's hash does not cover modes.
func (j *job) pinProgram(dir, sum string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	isOther := func(entry fs.DirEntry) bool { return entry.IsDir() || !j.isNamedLikeProgram(entry.Name()) }
	if len(slices.DeleteFunc(entries, isOther)) < 2 {
		return nil
	}
	own, forWindows := j.next.Platforms[j.Platform], strings.HasPrefix(j.Platform, "windows_")
	for platform, hashes := range j.next.Platforms {
		// A script's platforms share one package. Windows would take another file from it.
		same := hashes.Package == own.Package || own.Archive != "" && hashes.Archive == own.Archive
		if same && strings.HasPrefix(platform, "windows_") == forWindows {
			hashes.Program = cmp.Or(hashes.Program, sum)
			j.next.Platforms[platform] = hashes
		}
	}
	return nil
}

// stem starts the name of the plugin's program.
func (j *job) stem() string { return release.Stem(j.Prefix, path.Base(j.next.Name)) }

// isNamedLikeProgram reports whether discovery could take a file for the plugin's program.
func (j *job) isNamedLikeProgram(name string) bool {
	name = strings.ToLower(name)
	return strings.HasPrefix(name, strings.ToLower(j.stem())) ||
		strings.HasPrefix(name, strings.ToLower(j.Prefix+path.Base(j.next.Name)))
}

// checkFiles compares the unpacked files with the source's hashes and the lock's.
// Either may have the hash that Terraform gives to an archive with entries for directories.
func (j *job) checkFiles(ctx context.Context, got lockfile.Hashes, zipPath string) error {
	mismatch := j.checkHashes(got)
	if mismatch == nil {
		return nil
	}
	_, asListed, err := pkghash.ZipBothWays(ctx, zipPath)
	if err != nil {
		return errors.Join(mismatch, err)
	}
	return j.checkHashes(got, asListed)
}

// checkHashes compares what was measured with the lock and with the source. A hash in alsoRight
// passes as the package's.
func (j *job) checkHashes(got lockfile.Hashes, alsoRight ...string) error {
	compare := func(want lockfile.Hashes) error {
		if slices.Contains(alsoRight, want.Package) {
			want.Package = ""
		}
		_, err := want.Merge(got)
		return err
	}
	published := j.archives[j.Platform]
	if err := compare(published.Hashes); err != nil {
		return fmt.Errorf("%w: %.200q is not what the source describes: it has %w", ErrChecksum, published.Name, err)
	}
	pinned, _ := j.pinned()
	if err := compare(pinned); err != nil {
		return fmt.Errorf("%w: %.200q has changed since it was locked: it has %w; %s", ErrChecksum, published.Name, err, j.startAfresh())
	}
	return nil
}

// findProgram returns the file that discovery will take for the plugin.
func (j *job) findProgram(dir string) (string, error) {
	if found, err := j.finder(j.tree).Find(j.next.Name, ""); err == nil {
		return found.Path, nil
	}
	// An archive that was made on Windows marks no file as executable.
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	stem := j.stem()
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
		if entry.Type().IsRegular() && j.isNamedLikeProgram(entry.Name()) {
			if err := os.Chmod(filepath.Join(dir, entry.Name()), 0o755); err != nil {
				return "", err
			}
		}
	}
	found, err := j.finder(j.tree).Find(j.next.Name, "")
	if err != nil {
		return "", fmt.Errorf("%w: it has no program for %s named %s or %[3]s_*, but has %.300q; check the prefix", ErrArchive, j.Platform, stem, strings.Join(names, ", "))
	}
	return found.Path, nil
}
