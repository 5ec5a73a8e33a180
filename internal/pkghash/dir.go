package pkghash

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// maxReaders bounds the files that are hashed at once, and so the descriptors that are needed.
const maxReaders = 8

// Dir returns the hash of an unpacked package.
func Dir(dir string) (string, error) {
	files, err := ReadDir(context.Background(), dir, nil)
	if err != nil {
		return "", err
	}
	return files.Hash(), nil
}

// ReadDir hashes each file of an unpacked package. The directory itself may be a link. A regular
// file that known lists is not read, since the caller vouches for its hash.
func ReadDir(ctx context.Context, dir string, known Files) (Files, error) {
	w := walk{ctx: ctx, root: dir, known: known, unread: make(chan *member, 256)}
	var readers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxReaders) {
		readers.Go(w.read)
	}
	err := w.addDir("")
	close(w.unread)
	readers.Wait()
	files := make(Files, len(w.members))
	for _, m := range w.members {
		if m.err != nil {
			return nil, m.err
		}
		files[m.name] = m.sum
	}
	return files, err
}

// walk lists a package's files on one goroutine, while others hash them.
type walk struct {
	ctx     context.Context
	root    string
	known   Files
	members []*member
	unread  chan *member
}

// member is a file or a link in a package.
type member struct {
	name, sum string
	err       error
}

func (w *walk) addDir(dir string) error {
	entries, err := os.ReadDir(filepath.Join(w.root, dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := w.add(path.Join(dir, entry.Name()), entry.Type()); err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) add(name string, kind fs.FileMode) (err error) {
	m := &member{name: name, sum: w.known[name]}
	switch {
	case w.ctx.Err() != nil:
		return w.ctx.Err()
	case strings.Contains(name, "\n"):
		// Such a name could pass for two lines of the summary that is hashed.
		return fmt.Errorf("%q has a line break in its name, and %w", filepath.Join(w.root, name), ErrIrregular)
	case kind.IsDir():
		return w.addDir(name)
	case kind == fs.ModeSymlink:
		m.sum, err = hashLink(filepath.Join(w.root, name), name)
	case !kind.IsRegular():
		return fmt.Errorf("%s is not a regular file, and %w", filepath.Join(w.root, name), ErrIrregular)
	case m.sum == "":
		w.unread <- m
	}
	w.members = append(w.members, m)
	return err
}

func (w *walk) read() {
	for m := range w.unread {
		m.sum, m.err = sumFile(w.ctx, filepath.Join(w.root, m.name))
	}
}
