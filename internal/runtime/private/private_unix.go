//go:build unix

package private

import (
	"errors"
	"os"
)

// Mkdir makes a new private directory.
func Mkdir(path string) error { return os.Mkdir(path, 0o700) }

func create(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chmod(0o600); err != nil { // The umask may have taken away the owner's right to read.
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
