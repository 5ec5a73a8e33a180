package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/release"
)

// mirror speaks the provider network mirror protocol. That protocol has no
// signatures, so it looks for the sums beside the JSON, where publishing puts them.
type mirror struct {
	Params
	// base is the plugin's own directory on the server.
	base *url.URL
}

func newMirror(location string, params Params) (Source, error) {
	base, err := url.Parse(location)
	// The URL may hold a secret, so these errors do not repeat it.
	switch {
	case err != nil:
		return nil, errors.New("the source is not a valid URL")
	case base.Scheme != "https" && base.Scheme != "http":
		return nil, fmt.Errorf("a source cannot start with %s://; use https://, oci:// or a directory's path", base.Scheme)
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		return nil, errors.New("a mirror's URL goes in the lock file, so it takes no user, password, query or fragment; put a token in TF_TOKEN_host")
	}
	return &mirror{Params: params, base: base.JoinPath(params.Address.String())}, remote.CheckURL(base)
}

func (m *mirror) Versions(ctx context.Context) ([]string, error) {
	var index release.MirrorIndex
	_, err := m.getJSON(ctx, m.base.JoinPath(release.IndexFile), &index)
	return versionsOf(index), err
}

func (m *mirror) Release(ctx context.Context, version, _ string) (Release, error) {
	var listed release.MirrorVersion
	doc, err := m.getJSON(ctx, m.base.JoinPath(version+".json"), &listed)
	if isAbsent(err) {
		if other, otherErr := m.getJSON(ctx, m.base.JoinPath("v"+version+".json"), &listed); !isAbsent(otherErr) {
			doc, err = other, otherErr
		}
	}
	if err != nil {
		return Release{}, err
	}
	open := func(reference string) (Opener, error) {
		target, err := doc.Resolve(reference)
		return m.download(target), err
	}
	return mirrorRelease(m.name(version), listed, open, func(name string) ([]byte, error) { return m.optional(ctx, name) })
}

// isAbsent also takes a 403, with which an object store says that it lacks a file.
func isAbsent(err error) bool {
	return remote.HasStatus(err, http.StatusNotFound) || remote.HasStatus(err, http.StatusForbidden)
}

// optional returns nil for a file that the mirror lacks. Some static hosts say that with a web
// page.
func (m *mirror) optional(ctx context.Context, name string) ([]byte, error) {
	doc, err := m.Client.Get(ctx, m.base.JoinPath(name), remote.WithToken)
	if isAbsent(err) || strings.HasPrefix(http.DetectContentType(doc.Body), "text/html") {
		return nil, nil
	}
	return doc.Body, err
}

func versionsOf(index release.MirrorIndex) (versions []string) {
	for text := range index.Versions {
		if version, err := release.ParseVersion(text); err == nil {
			versions = append(versions, version)
		}
	}
	return versions
}

// mirrorRelease reads a version in a mirror's layout, on a server or on the disk.
func mirrorRelease(name release.Name, listed release.MirrorVersion, open func(reference string) (Opener, error), optional func(name string) ([]byte, error)) (_ Release, err error) {
	if len(listed.Archives) > maxPlatforms {
		return Release{}, errManyPlatforms
	}
	r, err := readSums(name, optional)
	if err != nil {
		return Release{}, err
	}
	sums, _ := release.ParseSums(r.Sums) // The caller reports malformed sums, once it has checked their signature.
	for platform, entry := range listed.Archives {
		if !release.IsPlatform(platform) {
			continue
		}
		// The name does not come from the URL, or the signed sums of another version could be
		// passed off as this one's.
		archive := Archive{Name: name.Archive(platform)}
		if withV := name.WithV().Archive(platform); sums[archive.Name] == "" && sums[withV] != "" {
			archive.Name = withV
		}
		if archive.Hashes, err = parseHashes(entry.Hashes...); err != nil {
			return Release{}, err
		}
		if archive.Open, err = open(entry.URL); err != nil {
			return Release{}, err
		}
		r.Archives[platform] = archive
	}
	return r, nil
}

// readSums returns a release that has a version's sums, signature and key, and no archive yet.
func readSums(name release.Name, optional func(name string) ([]byte, error)) (_ Release, err error) {
	r := Release{Archives: map[string]Archive{}}
	if r.Sums, err = optional(name.Sums()); err != nil {
		return Release{}, err
	}
	if r.Sums == nil {
		if r.Sums, err = optional(name.WithV().Sums()); err != nil {
			return Release{}, err
		}
		if r.Sums != nil {
			name = name.WithV()
		}
	}
	if r.Signature, err = optional(name.Signature()); err != nil {
		return Release{}, err
	}
	r.Keys, err = optional(name.Key())
	return r, err
}
