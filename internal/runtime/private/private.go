// Package private makes directories and files that only this user can open.
// That takes a mode on Unix, and an access control list on Windows, which ignores modes.
package private

import "errors"

// WriteFile writes a new private file. It fails if the file exists, since the file would keep its old permissions.
func WriteFile(path string, data []byte) error {
	file, err := create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
