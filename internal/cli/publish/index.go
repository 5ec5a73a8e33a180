package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

// index is a mirror's list of versions. It keeps whatever else other tools have put in that file.
type index struct {
	fields, versions map[string]json.RawMessage
	// isNew says that the directory has no index yet.
	isNew bool
}

func readIndex(dir string) (*index, error) {
	path := filepath.Join(dir, release.IndexFile)
	content, err := os.ReadFile(path)
	x := &index{isNew: errors.Is(err, fs.ErrNotExist)}
	if x.isNew {
		content = []byte(`{"versions": {}}`)
	} else if err != nil {
		return nil, err
	}
	content = plaintext.Decode(content)
	if json.Unmarshal(content, &x.fields) != nil || json.Unmarshal(x.fields["versions"], &x.versions) != nil || x.versions == nil {
		return nil, fmt.Errorf(`%s is damaged, and replacing it would hide the versions that it listed; restore it, in the form {"versions": {"1.0.0": {}}}`, path)
	}
	return x, nil
}

// has also knows a version that another tool has written as v1.2.3.
func (x *index) has(version string) bool {
	return x.versions[version] != nil || x.versions["v"+version] != nil
}

func (x *index) add(version string) { x.versions[version] = json.RawMessage("{}") }

func (x *index) file() (f file, err error) {
	if x.fields["versions"], err = json.Marshal(x.versions); err != nil {
		return f, err
	}
	content, err := json.MarshalIndent(x.fields, "", "  ")
	return file{name: release.IndexFile, content: content}, err
}

// versionFile returns the document that lists a version's archives.
func versionFile(version string, archives []Archive, protocols release.Protocols) (file, error) {
	document := release.MirrorVersion{Archives: map[string]release.MirrorArchive{}, Protocols: protocols}
	for _, a := range archives {
		// Some object stores take a plus sign in a path for a space.
		location := strings.ReplaceAll(url.PathEscape(a.Name), "+", "%2B")
		document.Archives[a.Platform] = release.MirrorArchive{URL: location, Hashes: []string{a.Hash, "zh:" + a.SHA256}}
	}
	content, err := json.MarshalIndent(document, "", "  ")
	return file{name: version + ".json", content: content}, err
}

// adopt lists the other versions that a directory has as bare archives, and returns the documents
// that they lack. Installers believe an index over the archives, so a first index without those
// versions would hide them.
func (x *index) adopt(ctx context.Context, dir string, own release.Name) (files []file, _ error) {
	found, err := bareArchives(dir, own)
	if err != nil {
		return nil, err
	}
	for name, archives := range found {
		if isUnfinished(dir, name, archives) {
			continue
		}
		version := strings.TrimPrefix(name.Version, "v")
		x.add(version)
		if _, err := os.Stat(filepath.Join(dir, version+".json")); err == nil {
			continue
		}
		for i := range archives {
			if err := archives[i].hash(ctx); err != nil {
				return nil, fmt.Errorf("add %s to the index: %w", archives[i].path, err)
			}
		}
		document, err := versionFile(version, archives, nil)
		if err != nil {
			return nil, err
		}
		files = append(files, document)
	}
	return files, nil
}

// bareArchives returns the archives of every version but own.
func bareArchives(dir string, own release.Name) (map[release.Name][]Archive, error) {
	entries, err := os.ReadDir(dir)
	found := map[release.Name][]Archive{}
	for _, entry := range entries {
		name := own
		name.Version, _, _ = strings.Cut(strings.TrimPrefix(entry.Name(), own.Prefix+own.Type+"_"), "_")
		platform, isArchive := name.PlatformOf(entry.Name())
		if version, err := release.ParseVersion(name.Version); isArchive && err == nil && version != own.Version {
			found[name] = append(found[name], Archive{Platform: platform, Name: entry.Name(), path: filepath.Join(dir, entry.Name())})
		}
	}
	return found, err
}

// isUnfinished reports whether a version's sums promise more archives than there are, as they do
// after a publisher was killed.
func isUnfinished(dir string, name release.Name, archives []Archive) bool {
	// Sums that are missing or malformed promise nothing.
	content, _ := os.ReadFile(filepath.Join(dir, name.Sums()))
	sums, _ := release.ParseSums(content)
	promised := 0
	for file := range sums {
		if _, isArchive := name.PlatformOf(file); isArchive {
			promised++
		}
	}
	return promised > len(archives)
}
