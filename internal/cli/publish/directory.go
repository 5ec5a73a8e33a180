package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/goplugin/goplugin/internal/install/guard"
	"github.com/goplugin/goplugin/internal/pkghash"
)

// stagingName is where files are written before they are renamed into place. Readers of a mirror
// pass over it.
const stagingName = ".publishing"

// directory is one plugin's directory in a mirror.
type directory struct {
	request *Request
	path    string
	// rename is [os.Rename], except in the tests that stop a release halfway.
	rename func(from, to string) error
}

func newDirectory(r *Request) *directory {
	return &directory{r, filepath.Join(r.To, filepath.FromSlash(r.Address.String())), os.Rename}
}

func (d *directory) String() string { return d.path }

// liesIn reports whether the directory is under parent, or would be once it is made.
func (d *directory) liesIn(parent string) bool {
	parentInfo, err := os.Stat(parent)
	path, absErr := filepath.Abs(d.path)
	if err != nil || absErr != nil {
		return false
	}
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, parentInfo) {
			return true
		}
	}
	return false
}

func (d *directory) checkFree(context.Context) error {
	_, err := d.nextIndex()
	return err
}

// nextIndex returns the index with the new version in it.
func (d *directory) nextIndex() (*index, error) {
	x, err := readIndex(d.path)
	if err != nil {
		return nil, err
	}
	if x.has(d.request.Version) {
		return nil, d.request.released(d)
	}
	x.add(d.request.Version)
	return x, nil
}

// A file is part of a release. It is a copy of the file at source, or else it has the content.
type file struct {
	name, source string
	content      []byte
}

// additions returns the files to write, in the order in which they are to appear. Each comes after
// those that a reader goes on to ask for. A reader of bare archives goes from an archive to the
// sums and their signature.
func (d *directory) additions(ctx context.Context, b *bundle) ([]file, error) {
	x, err := d.nextIndex()
	if err != nil {
		return nil, err
	}
	name := d.request.name()
	var files []file
	if b.signature != nil {
		files = []file{{name: name.Key(), content: b.key}, {name: name.Signature(), content: b.signature}}
	}
	files = append(files, file{name: name.Sums(), content: b.sums})
	for _, a := range b.archives {
		files = append(files, file{name: a.Name, source: a.path})
	}
	document, err := versionFile(name.Version, b.archives, b.protocols)
	if err != nil {
		return nil, err
	}
	if files, err = d.missing(append(files, document), b); err != nil {
		return nil, err
	}
	if x.isNew {
		adopted, err := x.adopt(ctx, d.path, name)
		if err != nil {
			return nil, err
		}
		files = append(files, adopted...)
	}
	last, err := x.file()
	return append(files, last), err
}

// store writes everything to the disk first, and then only renames. The index is last, so it never
// lists what is missing.
func (d *directory) store(ctx context.Context, b *bundle) error {
	if err := os.MkdirAll(d.path, 0o777); err != nil {
		return err
	}
	unlock, err := guard.Acquire(ctx, func() { d.request.Progress("waiting for another publisher of " + d.path) }, d.path)
	if err != nil {
		return err
	}
	defer unlock()
	files, err := d.additions(ctx, b)
	if err != nil {
		return err
	}
	staging := filepath.Join(d.path, stagingName)
	// A publisher that was killed has left its own.
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o777)); err != nil {
		return err
	}
	defer os.RemoveAll(staging) //nolint:errcheck // The next publisher tries again.
	for _, f := range files {
		if err := f.writeIn(ctx, staging); err != nil {
			return fmt.Errorf("nothing was published: %w", err)
		}
	}
	for _, f := range files {
		if err := d.rename(filepath.Join(staging, f.name), filepath.Join(d.path, f.name)); err != nil {
			return fmt.Errorf("the release is unfinished; publish the same files again: %w", err)
		}
		d.sync()
	}
	return nil
}

// missing returns the files that are not there yet. Some are there if a publisher was killed. They
// may have been installed already, so they stay, and the release is finished only if they are what
// it would write.
func (d *directory) missing(files []file, b *bundle) ([]file, error) {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return nil, err
	}
	version := d.request.Version
	quoted, kind := regexp.QuoteMeta(version), regexp.QuoteMeta(d.request.Address.Type)
	ofVersion := regexp.MustCompile(`^v?` + quoted + `\.json$|` + kind + `_v?` + quoted + `_`)
	for _, entry := range entries {
		name := entry.Name()
		if !ofVersion.MatchString(name) {
			continue
		}
		i := slices.IndexFunc(files, func(f file) bool { return f.name == name })
		same := false
		if i >= 0 {
			if same, err = d.has(files[i], b); err != nil {
				return nil, err
			}
		}
		if !same {
			return nil, fmt.Errorf("%s is from another release of %s, and a release is never overwritten; publish a new version or, "+
				"if that release was never finished, delete its files", filepath.Join(d.path, name), version)
		}
		files = slices.Delete(files, i, i+1)
	}
	return files, nil
}

// has reports whether the existing file of that name can stand for f.
func (d *directory) has(f file, b *bundle) (bool, error) {
	path := filepath.Join(d.path, f.name)
	if i := slices.IndexFunc(b.archives, func(a Archive) bool { return a.Name == f.name }); i >= 0 {
		sum, err := pkghash.File(path)
		return sum == b.archives[i].SHA256, err
	}
	content, err := os.ReadFile(path)
	if f.name == d.request.name().Signature() {
		return d.request.Signer.signed(b.sums, content), err // No two signatures are the same.
	}
	return bytes.Equal(content, f.content), err
}

func (f file) writeIn(ctx context.Context, dir string) error {
	w, err := os.Create(filepath.Join(dir, f.name))
	if err != nil {
		return err
	}
	if f.source != "" {
		err = copyFrom(ctx, w, f.source)
	} else {
		_, err = w.Write(f.content)
	}
	return errors.Join(err, w.Sync(), w.Close())
}

// sync keeps the order of the renames through a loss of power. Windows and some file systems cannot
// do that, which is no reason to fail.
func (d *directory) sync() {
	if dir, err := os.Open(d.path); err == nil {
		_, _ = dir.Sync(), dir.Close()
	}
}
