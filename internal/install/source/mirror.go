package source

import (
	"context"
	"encoding/json"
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
	base, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	return &mirror{Params: params, base: base.JoinPath(params.Address.String())}, nil
}

func (m *mirror) access() remote.Access { return m.Client.Access(m.base, m.base.Host) }

func (m *mirror) Versions(ctx context.Context) ([]string, error) {
	var index release.MirrorIndex
	_, err := m.getJSON(ctx, m.base.JoinPath(release.IndexFile), m.access(), &index)
	return versionsOf(index), err
}

func (m *mirror) Release(ctx context.Context, version, _ string) (Release, error) {
	var listed release.MirrorVersion
	doc, err := m.getJSON(ctx, m.base.JoinPath(version+".json"), m.access(), &listed)
	if isAbsent(err) {
		other, otherErr := m.getJSON(ctx, m.base.JoinPath("v"+version+".json"), m.access(), &listed)
		if !isAbsent(otherErr) {
			doc, err = other, otherErr
		}
	}
	if err != nil {
		return Release{}, err
	}
	open := func(reference string) Archive {
		target, err := doc.Resolve(reference)
		return Archive{Open: m.download(target, remote.Access{}), Err: err}
	}
	return mirrorRelease(m.name(version), listed, open, func(name string) ([]byte, error) { return m.optional(ctx, name) })
}

// isAbsent takes any lasting refusal for a missing file. An object store answers 403, and a server
// that knows only the protocol's names answers 400, 405 or 501. A server that is busy or broken
// must not make a signed release pass for unsigned.
func isAbsent(err error) bool {
	switch status := remote.StatusOf(err); status {
	case 0, http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	default:
		return status < http.StatusInternalServerError || status == http.StatusNotImplemented
	}
}

// optional returns nil for a file that the mirror lacks. Some servers say that with status 200, and
// a web page or JSON.
func (m *mirror) optional(ctx context.Context, name string) ([]byte, error) {
	doc, err := m.Client.Get(ctx, m.base.JoinPath(name), m.access())
	if isAbsent(err) || strings.HasPrefix(http.DetectContentType(doc.Body), "text/html") || json.Valid(doc.Body) {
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
func mirrorRelease(
	name release.Name, listed release.MirrorVersion,
	open func(reference string) Archive, optional func(name string) ([]byte, error),
) (Release, error) {
	if len(listed.Archives) > maxPlatforms {
		return Release{}, errManyPlatforms
	}
	r, err := readSums(name, optional)
	if err != nil {
		return Release{}, err
	}
	r.Protocols = listed.Protocols
	sums, _ := release.ParseSums(r.Sums) // The caller reports malformed sums, once it has checked their signature.
	for platform, entry := range listed.Archives {
		if !release.IsPlatform(platform) {
			continue
		}
		archive := open(entry.URL)
		// The name does not come from the URL, or the signed sums of another version could be
		// passed off as this one's.
		archive.Name = name.Archive(platform)
		if withV := name.WithV().Archive(platform); sums[archive.Name] == "" && sums[withV] != "" {
			archive.Name = withV
		}
		if archive.Err == nil {
			archive.Hashes, archive.Err = parseHashes(entry.Hashes...)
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
