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

	"github.com/goplugin/goplugin/internal/plaintext"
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
		if _, statErr := os.Stat(path); statErr == nil || errors.Is(err, exec.ErrDot) {
			return "", fmt.Errorf("%w; to run the file in the working directory, write %s",
				err, plaintext.ShellWord("./"+path))
		}
		return "", fmt.Errorf("%w: %w", err, fs.ErrNotExist)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("the path is relative, and the host's working directory is gone or unreadable: %w", err)
	}
	return absolute, nil // Start explains what else is wrong with the file.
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
		return nil, fmt.Errorf("read the file to verify its checksum: %w", err)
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

func isExecutable(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}
