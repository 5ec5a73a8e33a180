// Package proto carries the .proto files that users of goplugin import:
// goplugin/v1/options.proto and goplugin/v1/handles.proto. Their Go types are
// in package gopluginpb.
package proto

import (
	"embed"
	"io/fs"
	"os"
	"path/filepath"
)

//go:embed goplugin/v1/*.proto
var files embed.FS

// Write copies the files into the import root dir, replacing earlier copies,
// and returns the paths that it wrote.
func Write(dir string) ([]string, error) {
	var written []string
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := filepath.Join(dir, filepath.FromSlash(name))
		if entry.IsDir() {
			return os.MkdirAll(target, 0o777)
		}
		content, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		if err := os.WriteFile(target, content, 0o666); err != nil {
			return err
		}
		written = append(written, target)
		return nil
	})
	return written, err
}
