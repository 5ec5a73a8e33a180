// Package publish packs a plugin for several platforms, and releases it to a directory or to an OCI
// registry.
package publish

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/leftover"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

// A Request describes one release.
type Request struct {
	Address release.Address
	// Version is in the form that [release.ParseVersion] returns.
	Version string
	Prefix  string
	// Path is the directory of a Go main package, or of the plugin's files.
	Path string
	// Platforms may be empty, which leaves the choice to the kind of plugin.
	Platforms []string
	// Include has paths within an archive that are published although they look like secrets, or
	// are machine code for another platform. For a Go package, they are the files to add to it.
	Include []string
	// NoTrial publishes the plugin without starting it.
	NoTrial bool
	// To is a directory or an oci:// URL.
	To string
	// Signer is nil for an unsigned release.
	Signer *Signer
	Logger *slog.Logger
	// Progress is told of each slow step as it begins.
	Progress func(step string)
}

// A Result describes what was published.
type Result struct {
	// Location is the plugin's directory in the mirror, or the tag in the registry.
	Location string
	// Signer is the key's fingerprint, or empty for an unsigned release.
	Signer   string
	Archives []Archive
	// Confined means that the release has a manifest.
	Confined bool
}

// An Archive is the zip file of one platform.
type Archive struct {
	Platform, Name string
	Size           int64
	// SHA256 is the sum of the zip file, and Hash is the h1: hash of the files in it.
	SHA256, Hash string

	path string
}

// An InvalidError is a mistake in the request, as opposed to a failure to carry it out.
type InvalidError string

func (e InvalidError) Error() string { return string(e) }

func invalid(format string, args ...any) error {
	return InvalidError(plaintext.Line(fmt.Sprintf(format, args...)))
}

// A part is what goes into one platform's archive.
type part struct {
	platform string
	contents contents
}

type contents interface {
	// gather returns the members of an archive. It may put files in the directory scratch.
	gather(ctx context.Context, scratch string) ([]member, error)
}

// A bundle is a release that is ready to be stored.
type bundle struct {
	archives []Archive
	sums     []byte
	// protocols is nil if they are unknown.
	protocols release.Protocols
	// signature and key are nil if the release is unsigned.
	signature, key []byte
}

// A destination keeps releases.
type destination interface {
	fmt.Stringer
	// checkFree fails if the version has been released.
	checkFree(ctx context.Context) error
	// store checks that again, and releases the bundle.
	store(ctx context.Context, b *bundle) error
}

// Publish packs and releases the plugin. It writes nothing to the destination until every archive
// is ready.
func (r *Request) Publish(ctx context.Context) (*Result, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	m, err := r.readManifest()
	if err != nil {
		return nil, err
	}
	client := remote.New(remote.Config{Logger: r.Logger})
	defer client.Close()
	to, err := r.destination(ctx, client)
	if err != nil {
		return nil, err
	}
	parts, err := r.plan(ctx, to)
	if err != nil {
		return nil, err
	}
	if err := to.checkFree(ctx); err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "goplugin-publish-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch) //nolint:errcheck // A leftover temporary file does not undo the release.
	b, err := r.pack(ctx, parts, m, scratch)
	if err != nil {
		return nil, err
	}
	if err := to.store(ctx, b); err != nil {
		return nil, err
	}
	result := &Result{Location: to.String(), Archives: b.archives, Confined: m != nil}
	if r.Signer != nil {
		result.Signer = r.Signer.fingerprint()
	}
	return result, nil
}

// readManifest returns nil if there is none. A manifest is never left out, as other files with a
// secret are, since the plugin would then run unconfined.
func (r *Request) readManifest() (*manifest.Manifest, error) {
	m, err := manifest.Check(r.Path)
	if err != nil {
		return nil, InvalidError(err.Error())
	}
	if m == nil || r.includes(manifest.FileName) {
		return m, nil
	}
	if secret := secretInText(m.Format()); secret != "" {
		return nil, invalid("%s holds %s; take that out or, if it is meant to be public, pass --include %s",
			filepath.Join(r.Path, manifest.FileName), secret, manifest.FileName)
	}
	return m, nil
}

func (r *Request) name() release.Name {
	return release.Name{Prefix: r.Prefix, Type: r.Address.Type, Version: r.Version}
}

// stem is how the name of the plugin's program starts.
func (r *Request) stem() string { return r.Prefix + r.Address.Type }

func (r *Request) includes(name string) bool {
	return slices.ContainsFunc(r.Include, func(included string) bool {
		return name == included || strings.HasPrefix(name, included+"/")
	})
}

func (r *Request) released(where destination) error {
	return fmt.Errorf("%s %s is already released at %s, and a release is never overwritten; publish a new version", r.Address, r.Version, where)
}

var prefixPattern = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._-]*)?$`)

func (r *Request) check() error {
	if leftover.IsFile(r.Version) {
		return invalid("the version %s ends as the name of a backup does, so hosts would pass over it; choose another",
			r.Version)
	}
	if !prefixPattern.MatchString(r.Prefix) {
		return invalid("--prefix: %q cannot start the name of a file everywhere; use letters, digits, dots, hyphens and underscores, as in acme-", r.Prefix)
	}
	for _, platform := range r.Platforms {
		if !isPlatform(platform) {
			return invalid("--platform: %q is not a platform; write GOOS_GOARCH, as in linux_amd64, darwin_arm64 or windows_amd64", platform)
		}
	}
	for i, name := range r.Include {
		r.Include[i] = filepath.ToSlash(filepath.Clean(name))
	}
	r.Platforms = slices.Compact(slices.Sorted(slices.Values(r.Platforms)))
	switch info, err := os.Stat(r.Path); {
	case err != nil:
		return invalid("%v; give the directory of a Go main package, or of the plugin's files", err)
	case !info.IsDir():
		return invalid("%s is not a directory; give the directory of a Go main package, or one that has the program as %s", r.Path, r.stem())
	}
	return nil
}

func (r *Request) destination(ctx context.Context, client *remote.Client) (destination, error) {
	switch scheme, _, isURL := strings.Cut(r.To, "://"); {
	case r.To == "":
		return nil, invalid("--to is empty; give a directory or oci://HOST/REPOSITORY")
	case !isURL:
		return newDirectory(r), nil
	case scheme == "oci":
		return newRegistry(ctx, r, client)
	}
	// The URL is not shown, because it may hold a password.
	return nil, invalid("--to takes a directory or oci://HOST/REPOSITORY; for a web server, publish to a directory and copy that")
}

// plan decides what kind of plugin Path is. Go files come first, because a program beside them may
// be left over from an old build.
func (r *Request) plan(ctx context.Context, to destination) ([]part, error) {
	entries, err := os.ReadDir(r.Path)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".go" }) {
		return planBuilds(ctx, r)
	}
	if dir, ok := to.(*directory); ok && dir.liesIn(r.Path) {
		return nil, invalid("%s is inside %s, so each release would hold the earlier ones; publish to a directory outside it", dir, r.Path)
	}
	return planFiles(r)
}
