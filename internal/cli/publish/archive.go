package publish

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// A member has one of three modes, so that an archive does not depend on the publisher's umask.
const (
	ordinary   fs.FileMode = 0o644
	executable fs.FileMode = 0o755
	link                   = fs.ModeSymlink | 0o777
)

// memberTime dates every member, so that the same files always give the same bytes. It is the
// earliest date that a zip file can hold.
var memberTime = time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)

// member is a file or a link that goes into an archive. Directories get no entry, because with
// one the h1: hash of the archive would differ from that of the unpacked files.
type member struct {
	// name is the path in the archive, and path is the one on this machine.
	name, path string
	mode       fs.FileMode
	// target is where a link leads.
	target string
}

// writeArchive returns the size of the zip file that it has written.
func writeArchive(ctx context.Context, path string, members []member) (int64, error) {
	file, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	archive := zip.NewWriter(file)
	for _, m := range slices.SortedFunc(slices.Values(members), func(a, b member) int { return strings.Compare(a.name, b.name) }) {
		if err := m.writeTo(ctx, archive); err != nil {
			return 0, errors.Join(err, file.Close())
		}
	}
	err = archive.Close()
	size, seekErr := file.Seek(0, io.SeekCurrent)
	return size, errors.Join(err, seekErr, file.Close())
}

func (m member) writeTo(ctx context.Context, archive *zip.Writer) error {
	header := &zip.FileHeader{Name: m.name, Method: zip.Deflate, Modified: memberTime}
	header.SetMode(m.mode)
	w, err := archive.CreateHeader(header)
	if err != nil {
		return err
	}
	if m.mode == link {
		_, err = io.WriteString(w, m.target)
		return err
	}
	if bytecode := undatedBytecode(m); bytecode != nil {
		_, err = w.Write(bytecode)
		return cmp.Or(err, ctx.Err())
	}
	return copyFrom(ctx, w, m.path)
}

// copyFrom copies the file at path to w, and stops early if ctx ends.
func copyFrom(ctx context.Context, w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // The file is only read.
	for ctx.Err() == nil {
		if _, err := io.CopyN(w, file, 4<<20); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
