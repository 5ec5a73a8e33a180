package archive

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/goplugin/goplugin/internal/pkghash"
)

// maxTar bounds a tar file once it is decompressed, with room for the headers of its entries.
const maxTar = MaxBytes + MaxFiles*(4<<10)

// A visitor is given one entry of a package. The content of a link is its target.
type visitor func(name string, mode fs.FileMode, content io.Reader) error

// AsZip returns the path of a zip file with the same files as a download, so that every package
// passes the same checks. That is the download itself unless it is a tar.gz file, or is a bare
// program, for which the caller gives a name.
func AsZip(ctx context.Context, download, program string) (zipPath string, _ error) {
	file, err := os.Open(download)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // It is only read.
	if program == "" && !isGzip(file) {
		return download, nil
	}
	out, err := os.Create(download + ".zip")
	if err != nil {
		return "", err
	}
	writer := zip.NewWriter(writerUntil{ctx, out})
	add := func(name string, mode fs.FileMode, content io.Reader) error {
		header := &zip.FileHeader{Name: name, Method: zip.Store}
		header.SetMode(mode)
		entry, err := writer.CreateHeader(header)
		if err == nil {
			_, err = io.Copy(entry, content)
		}
		return err
	}
	if program != "" {
		err = add(program, 0o755, file)
	} else {
		err = walkTar(ctx, file, add)
	}
	if err == nil {
		err = writer.Close()
	}
	return out.Name(), errors.Join(err, out.Close())
}

// HashBothWays is [pkghash.ZipBothWays] for a zip or a tar.gz file. It writes nothing.
func HashBothWays(ctx context.Context, archivePath string) (unpacked, asListed string, _ error) {
	file, err := os.Open(archivePath)
	if err != nil {
		return "", "", err
	}
	defer func() { _ = file.Close() }() // It is only read.
	if !isGzip(file) {
		return pkghash.ZipBothWays(ctx, archivePath)
	}
	files := pkghash.Files{}
	err = walkTar(ctx, file, func(name string, mode fs.FileMode, content io.Reader) (err error) {
		if !mode.IsDir() {
			files[name], err = pkghash.Sum(content)
		}
		return err
	})
	hash := files.Unwrapped().Hash()
	return hash, hash, err
}

func isGzip(file io.ReaderAt) bool {
	var magic [2]byte
	_, err := file.ReadAt(magic[:], 0)
	return err == nil && string(magic[:]) == "\x1f\x8b"
}

// walkTar visits the entries of a tar.gz file under clean names. A tar file has no list of its
// entries, so each limit is checked before the entry that would pass it is read.
func walkTar(ctx context.Context, file io.Reader, visit visitor) error {
	decompressed, err := gzip.NewReader(pkghash.Until(ctx, file))
	if err != nil {
		return refuse("%w", err)
	}
	stream := io.LimitReader(decompressed, maxTar)
	reader := tar.NewReader(stream)
	var size, listing int64
	for count := 1; ; count++ {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // The checks that follow name the path.
			return refuse("%w", err)
		}
		size += min(header.Size, MaxBytes+1)
		listing += int64(len(header.Name) + len(header.Linkname))
		switch {
		case count > MaxFiles:
			return refuse("it has more entries than the limit of %d", MaxFiles)
		case size > MaxBytes:
			return refuse("its files add up to more than the limit of %d GiB", MaxBytes>>30)
		case listing > maxListing:
			return refuse("its list of entries is larger than the limit of %d MiB", maxListing>>20)
		}
		if err := visitTarEntry(header, reader, visit); err != nil {
			return err
		}
	}
	if _, err := io.Copy(io.Discard, stream); err != nil { // The checksum of gzip is at the very end.
		return refuse("%w", err)
	}
	return nil
}

func visitTarEntry(header *tar.Header, content io.Reader, visit visitor) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil // It is a comment, such as git archive writes.
	}
	if err := checkName(header.Name); err != nil {
		return err
	}
	switch name := path.Clean(header.Name); header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return visit(name, fs.FileMode(header.Mode).Perm(), entryReader{name, content})
	case tar.TypeDir:
		return visit(name+"/", fs.ModeDir|0o755, strings.NewReader(""))
	case tar.TypeSymlink:
		return visit(name, fs.ModeSymlink|0o777, strings.NewReader(header.Linkname))
	}
	return refuse("%q is not a file, a directory or a symbolic link", header.Name)
}
