// Package source asks a registry, a mirror, a directory, an OCI repository or GitHub what it has of
// one plugin. A source only reports what it is told. Its caller decides what to believe.
package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

// ErrNotFound means that a source lacks a plugin, a version or a platform.
var ErrNotFound = errors.New("not found")

var errOffline = errors.New("a server would have to be asked, which is not allowed offline")

// maxPlatforms is more than Go has. Each platform may cost a request.
const maxPlatforms = 200

var errManyPlatforms = fmt.Errorf("the source lists more platforms than the limit of %d", maxPlatforms)

// Source has the releases of one plugin. It is not safe for concurrent use.
type Source interface {
	// Versions returns the versions in no order, as [release.ParseVersion] spells them.
	Versions(ctx context.Context) ([]string, error)
	// Release describes every platform of a version. A registry can only be asked about one
	// platform at a time, so the caller names its own, which the result may still lack.
	Release(ctx context.Context, version, platform string) (Release, error)
}

// Release is what a source says about one version.
type Release struct {
	// Archives is keyed by platform.
	Archives map[string]Archive
	// Sums is a SHA256SUMS file, Signature signs it, and Keys are the public keys
	// that the source offers for checking that. Each is nil if the source has none.
	Sums, Signature, Keys []byte
	// Protocols are the protocol versions that the release speaks, in ascending order. It is nil if
	// the source does not say. No signature covers it.
	Protocols []int
}

// Archive is one platform's package.
type Archive struct {
	// Name is what the sums call the file.
	Name string
	// Hashes may be empty.
	Hashes lockfile.Hashes
	// Size is zero unless the source lists it.
	Size int64
	// Open returns the content and its size, or -1.
	Open Opener
	// IsLocal means that the content is on this machine, and so is cheap to read.
	IsLocal bool
	// Program is set if the content is a bare program and no archive. It is the name for that file.
	Program string
	// Err is why this platform cannot be had, which is no obstacle to any other.
	Err error
}

// Opener starts a download.
type Opener func(context.Context) (content io.ReadCloser, size int64, err error)

// Params say which plugin a source is for.
type Params struct {
	Address release.Address
	Prefix  string
	// Constraint is what the user has asked for, and may be empty.
	Constraint string
	// Locked has the hashes in the lock file, by platform. They decide between archives for one platform.
	Locked map[string]lockfile.Hashes
	Client *remote.Client
	// Offline refuses whatever needs the client.
	Offline bool
}

func (p Params) name(version string) release.Name {
	return release.Name{Prefix: p.Prefix, Type: p.Address.Type, Version: version}
}

// IsDirectory reports whether a location is a path.
func IsDirectory(location string) bool {
	return location != lockfile.FromRegistry && !strings.Contains(location, "://")
}

// Default returns the location of a plugin for which nobody has named one.
func Default(address string) string {
	host, _, _ := strings.Cut(address, "/")
	if remote.SameHost(host, "github.com") || remote.SameHost(host, remote.GitHubHost()) {
		return gitHubScheme + "https://" + host
	}
	return lockfile.FromRegistry
}

// Open returns the source at a location, which is [lockfile.FromRegistry], a URL or a directory. It
// reads nothing.
func Open(location string, params Params) (Source, error) {
	switch {
	case IsDirectory(location):
		return newDirectory(location, params), nil
	case params.Offline:
		return nil, errOffline
	case location == lockfile.FromRegistry:
		return &registry{Params: params}, nil
	case strings.HasPrefix(location, "oci://"):
		return newOCI(location, params)
	case strings.HasPrefix(location, gitHubScheme):
		return newGitHub(location, params)
	}
	return newMirror(location, params)
}

// Check reports a location that cannot be opened for any plugin.
func Check(location string) error {
	_, err := Open(location, Params{Address: release.Address{Host: "example.com", Namespace: "namespace", Type: "name"}})
	return err
}

// parseURL reads a server's URL. The URL may hold a secret, so the errors do not repeat it.
func parseURL(location string) (*url.URL, error) {
	base, err := url.Parse(location)
	switch {
	case err != nil:
		return nil, errors.New("the source is not a valid URL")
	case base.Scheme != "https" && base.Scheme != "http":
		return nil, fmt.Errorf("a source cannot start with %s://; "+
			"use https://, oci://, github+https:// or a directory's path", base.Scheme)
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		return nil, errors.New("a source's URL goes in the lock file, " +
			"so it takes no user, password, query or fragment; put a token in TF_TOKEN_host")
	}
	return base, remote.CheckURL(base)
}

func (p Params) download(target *url.URL, access remote.Access) Opener {
	return func(ctx context.Context) (io.ReadCloser, int64, error) {
		if p.Offline {
			return nil, 0, errOffline
		}
		response, err := p.Client.Open(ctx, target, access)
		if err != nil {
			return nil, 0, err
		}
		return response.Body, response.ContentLength, nil
	}
}

// getJSON reads metadata. In these protocols a 404 means that there is no such plugin or version.
func (p Params) getJSON(ctx context.Context, target *url.URL, access remote.Access, into any) (remote.Document, error) {
	doc, err := p.Client.Get(ctx, target, access)
	if remote.StatusOf(err) == http.StatusNotFound {
		return doc, fmt.Errorf("%w: %w", ErrNotFound, err)
	} else if err != nil {
		return doc, err
	}
	return doc, decode(remote.Show(doc.URL), doc.Body, into)
}

func decode(name string, data []byte, into any) error {
	if err := json.Unmarshal(plaintext.Decode(data), into); err != nil {
		return fmt.Errorf("%s is not the JSON that the protocol describes: %w", name, err)
	}
	return nil
}

// parseHashes skips the kinds of hash that it does not know, as the mirror protocol asks.
func parseHashes(texts ...string) (hashes lockfile.Hashes, err error) {
	for _, text := range texts {
		if !strings.HasPrefix(text, "h1:") && !strings.HasPrefix(text, lockfile.ArchivePrefix) {
			continue
		}
		hash, ok := lockfile.ParseHash(text)
		if !ok {
			return hashes, fmt.Errorf("the source gives the malformed hash %.80q", text)
		}
		if hashes, err = hashes.Merge(hash); err != nil {
			return hashes, fmt.Errorf("the source gives two hashes for one archive: %w", err)
		}
	}
	return hashes, nil
}
