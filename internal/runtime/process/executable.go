package process

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// ErrChecksum means that an executable is not the one that was pinned.
var ErrChecksum = errors.New("checksum mismatch")

// Resolve makes a path absolute, so that a restart finds the same file. As in a
// shell, a bare name is looked up in PATH.
func Resolve(path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("the path is empty: %w", fs.ErrNotExist)
	}
	found, err := exec.LookPath(path)
	switch {
	case err == nil:
		path = found
	case filepath.Base(path) == path:
		if _, statErr := os.Stat(path); statErr == nil {
			return "", fmt.Errorf("%w; to run the file in the working directory, write .%c%s", err, filepath.Separator, path)
		}
		return "", fmt.Errorf("%w: %w", err, fs.ErrNotExist)
	}
	return filepath.Abs(path) // Start explains what else is wrong with it.
}

// explain says why a file could not be run, which exec's own errors blur.
func explain(path string, err error) error {
	info, statErr := os.Stat(path)
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
		return fmt.Errorf("the file does not exist: %w", statErr)
	case statErr != nil:
		return statErr
	case info.IsDir():
		return fmt.Errorf("%s is a directory; give the path of the executable: %w", path, err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("the file is not executable; run chmod +x on it, or check that its file system is not mounted noexec: %w", err)
	case isWrongFormat(err):
		return fmt.Errorf("the file is not a program for %s/%s; build it for this system and architecture: %w", runtime.GOOS, runtime.GOARCH, err)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the file exists, but its interpreter, its dynamic loader or the working directory does not: %w", err)
	}
	return err
}

// openExecutable refuses what exec would refuse, such as a device that never ends.
func openExecutable(path string) (*os.File, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, explain(path, &fs.PathError{Op: "exec", Path: path, Err: fs.ErrPermission})
	}
	if _, err := exec.LookPath(path); err != nil {
		return nil, explain(path, err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the file must be readable for its checksum to be verified: %w", err)
	}
	return file, nil
}

func verify(content io.Reader, want []byte) error {
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return err
	}
	if got := hash.Sum(nil); !bytes.Equal(got, want) {
		return fmt.Errorf("%w: the file's SHA-256 is %x, want %x; reinstall the plugin, or update the pin if the change is expected", ErrChecksum, got, want)
	}
	return nil
}

// verifyInPlace checks a file that will then be run by its path.
func verifyInPlace(path string, want []byte) error {
	file, err := openExecutable(path)
	if err != nil {
		return err
	}
	defer closeAll(file)
	return verify(file, want)
}
