package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/release"
)

// directory is a network mirror's files on the disk or, without their JSON, a packed filesystem
// mirror.
type directory struct {
	Params
	root, dir string
}

func newDirectory(root string, params Params) *directory {
	return &directory{Params: params, root: root, dir: filepath.Join(root, filepath.FromSlash(params.Address.String()))}
}

// Versions believes an index over the zip files, some of which may be from a publication that is
// unfinished.
func (d *directory) Versions(context.Context) ([]string, error) {
	var index release.MirrorIndex
	if found, err := d.readJSON(release.IndexFile, &index); found || err != nil {
		return versionsOf(index), err
	}
	packed, err := d.packed()
	return slices.Collect(maps.Keys(packed)), err
}

func (d *directory) Release(_ context.Context, version, _ string) (Release, error) {
	var listed release.MirrorVersion
	found, err := d.readJSON(version+".json", &listed)
	if !found && err == nil {
		found, err = d.readJSON("v"+version+".json", &listed)
	}
	if err != nil {
		return Release{}, err
	}
	if !found {
		packed, err := d.packed()
		if err != nil {
			return Release{}, err
		}
		listed, found = packed[version]
		if !found {
			return Release{}, fmt.Errorf("%w in %s", ErrNotFound, d.dir)
		}
	}
	return mirrorRelease(d.name(version), listed, d.archive, d.optional)
}

// packed returns what the JSON of each version would say, from the names of the zip files.
func (d *directory) packed() (map[string]release.MirrorVersion, error) {
	entries, err := os.ReadDir(d.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: there is no directory %s", ErrNotFound, d.dir)
	} else if err != nil {
		return nil, err
	}
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(d.Prefix+d.Address.Type) + `_([^_]+)_([a-z0-9]+_[a-z0-9]+)\.zip$`)
	packed := map[string]release.MirrorVersion{}
	for _, entry := range entries {
		match := pattern.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		if version, err := release.ParseVersion(match[1]); err == nil {
			if packed[version].Archives == nil {
				packed[version] = release.MirrorVersion{Archives: map[string]release.MirrorArchive{}}
			}
			packed[version].Archives[match[2]] = release.MirrorArchive{URL: "./" + url.PathEscape(entry.Name())}
		}
	}
	if len(packed) == 0 {
		return nil, fmt.Errorf("%w: %s has no %s, and no file named like %s; check the prefix", ErrNotFound, d.dir, release.IndexFile, d.name("VERSION").Archive("OS_ARCH"))
	}
	return packed, nil
}

func (d *directory) archive(reference string) Archive {
	target, err := url.Parse(reference)
	switch {
	case err != nil || reference == "":
		return Archive{Err: fmt.Errorf("the JSON in %s has a URL that is missing or malformed", d.dir)}
	case target.IsAbs():
		return Archive{Open: d.download(target, remote.Access{}), Err: remote.CheckURL(target)}
	}
	file := filepath.Join(d.dir, filepath.FromSlash(target.Path))
	if inside, err := filepath.Rel(d.root, file); err != nil || !filepath.IsLocal(inside) {
		return Archive{Err: fmt.Errorf("the JSON in %s has the URL %.200q, which leads outside the mirror",
			d.dir, target.Path)}
	}
	return Archive{IsLocal: true, Open: func(context.Context) (io.ReadCloser, int64, error) { return openRegular(file) }}
}

// openRegular looks before it opens, because opening a named pipe would wait for ever.
func openRegular(file string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, 0, err
	} else if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file", file)
	}
	content, err := os.Open(file)
	return content, info.Size(), err
}

// optional returns nil for a file that the directory lacks.
func (d *directory) optional(name string) ([]byte, error) {
	file := filepath.Join(d.dir, name)
	content, size, err := openRegular(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }() // It is only read.
	if size > remote.MaxDocument {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", file, remote.MaxDocument>>20)
	}
	return io.ReadAll(content)
}

func (d *directory) readJSON(name string, into any) (found bool, _ error) {
	data, err := d.optional(name)
	if data == nil || err != nil {
		return false, err
	}
	return true, decode(filepath.Join(d.dir, name), data, into)
}
