package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
)

// registry speaks the provider registry protocol to the host in the plugin's address.
type registry struct {
	Params
	// base is the plugin's own path in the service. It and the rest are set by the first request.
	base     *url.URL
	access   remote.Access
	versions map[string]registryVersion
}

type registryVersion struct {
	// Version is the registry's own spelling, which it expects back.
	Version   string            `json:"version"`
	Protocols release.Protocols `json:"protocols"`
	Platforms []struct {
		OS   string `json:"os"`
		Arch string `json:"arch"`
	} `json:"platforms"`
}

type registryPackage struct {
	Protocols    release.Protocols `json:"protocols"`
	OS           string            `json:"os"`
	Arch         string            `json:"arch"`
	Filename     string            `json:"filename"`
	DownloadURL  string            `json:"download_url"`
	SumsURL      string            `json:"shasums_url"`
	SignatureURL string            `json:"shasums_signature_url"`
	Sum          string            `json:"shasum"`
	SigningKeys  struct {
		PublicKeys []struct {
			Armor string `json:"ascii_armor"`
		} `json:"gpg_public_keys"`
	} `json:"signing_keys"`

	doc remote.Document
}

// discover finds the registry's service, which may be on another host.
func (r *registry) discover(ctx context.Context) error {
	var services struct {
		Providers string `json:"providers.v1"`
	}
	target := &url.URL{Scheme: "https", Host: r.Address.Host, Path: "/.well-known/terraform.json"}
	doc, err := r.Client.Get(ctx, target, r.Client.Access(target, target.Host))
	if err != nil && remote.StatusOf(err) != http.StatusNotFound {
		return err
	}
	// A malformed type is not the right one either.
	mediaType, _, _ := mime.ParseMediaType(doc.Header.Get("Content-Type"))
	if mediaType != "application/json" || decode("", doc.Body, &services) != nil || services.Providers == "" {
		return fmt.Errorf("%s is not a registry: it has no /.well-known/terraform.json of type application/json "+
			"that names providers.v1; if the plugin is in a mirror, name that with --from", r.Address.Host)
	}
	service, err := doc.Resolve(services.Providers)
	if err != nil {
		return err
	}
	// A host says who gets its token only in a document that the host itself serves, and not in one
	// that a redirect has led to.
	r.access = r.Client.Access(service, doc.URL.Host)
	if remote.SameHost(service.Host, target.Host) {
		r.access = r.Client.Access(service, target.Host)
	}
	r.base = service.JoinPath(r.Address.Namespace, r.Address.Type)
	return nil
}

// showWarnings passes on the first of a registry's warnings. A malformed list is no reason to fail.
func (r *registry) showWarnings(list json.RawMessage) {
	const most = 20
	var warnings []string
	_ = json.Unmarshal(list, &warnings)
	for _, warning := range warnings[:min(len(warnings), most)] {
		r.Client.Notice(r.Address.String(), warning)
	}
}

func (r *registry) Versions(ctx context.Context) ([]string, error) {
	if r.versions == nil {
		if err := r.discover(ctx); err != nil {
			return nil, err
		}
		var listed struct {
			Versions []registryVersion `json:"versions"`
			Warnings json.RawMessage   `json:"warnings"`
		}
		if _, err := r.getJSON(ctx, r.base.JoinPath("versions"), r.access, &listed); err != nil {
			return nil, err
		}
		r.showWarnings(listed.Warnings)
		r.versions = map[string]registryVersion{}
		for _, entry := range listed.Versions {
			if version, err := release.ParseVersion(entry.Version); err == nil {
				r.versions[version] = entry
			}
		}
	}
	return slices.Collect(maps.Keys(r.versions)), nil
}

func (r *registry) Release(ctx context.Context, version, platform string) (Release, error) {
	if _, err := r.Versions(ctx); err != nil {
		return Release{}, err
	}
	listed, ok := r.versions[version]
	if !ok {
		return Release{}, fmt.Errorf("%w at %s", ErrNotFound, r.Address.Host)
	}
	result := Release{Archives: map[string]Archive{}, Protocols: listed.Protocols}
	own, err := r.addPackage(ctx, result, listed.Version, platform)
	switch {
	case errors.Is(err, ErrNotFound):
		for _, other := range listed.platforms() {
			result.Archives[other] = Archive{} // They only help to explain the failure.
		}
		delete(result.Archives, platform)
		return result, nil
	case err != nil:
		return Release{}, err
	}
	if result.Protocols == nil {
		result.Protocols = own.Protocols // The list of versions may leave them out.
	}
	if err := r.addSums(ctx, &result, own); err != nil {
		return Release{}, err
	}
	r.addSiblings(result, own.Filename, listed.Version, platform)
	if max(len(result.Archives), len(listed.Platforms)) > maxPlatforms {
		return Release{}, errManyPlatforms
	}
	for _, other := range listed.platforms() {
		if _, known := result.Archives[other]; !known {
			if _, err := r.addPackage(ctx, result, listed.Version, other); err != nil {
				result.Archives[other] = Archive{Err: err}
			}
		}
	}
	return result, nil
}

func (v registryVersion) platforms() (platforms []string) {
	for _, p := range v.Platforms {
		if platform := p.OS + "_" + p.Arch; release.IsPlatform(platform) {
			platforms = append(platforms, platform)
		}
	}
	return platforms
}

func (r *registry) addPackage(ctx context.Context, to Release, version, platform string) (pkg registryPackage, err error) {
	goos, goarch, _ := strings.Cut(platform, "_")
	if pkg.doc, err = r.getJSON(ctx, r.base.JoinPath(version, "download", goos, goarch), r.access, &pkg); err != nil {
		return pkg, err
	}
	if pkg.OS != goos || pkg.Arch != goarch {
		return pkg, fmt.Errorf("the registry was asked for %s, and answered for %.60q", platform, pkg.OS+"_"+pkg.Arch)
	}
	if isForAnotherVersion(pkg.Filename, version) {
		return pkg, fmt.Errorf("the registry was asked for version %s, and answered with %.200q", version, pkg.Filename)
	}
	target, err := pkg.doc.Resolve(pkg.DownloadURL)
	if err != nil {
		return pkg, err
	}
	hashes, err := parseHashes(lockfile.ArchivePrefix + pkg.Sum)
	to.Archives[platform] = Archive{Name: pkg.Filename, Hashes: hashes, Open: r.download(target, remote.Access{})}
	return pkg, err
}

// versionInName matches the usual name of an archive, up to any build metadata in its version.
var versionInName = regexp.MustCompile(`_v?(\d+\.\d+\.\d+[^_+]*)[^_]*_[a-z0-9]+_[a-z0-9]+\.zip$`)

// isForAnotherVersion keeps a registry from passing off an old release as a new one, since a file's
// name is all that ties a signature to a version. The protocol allows any name, so one that has no
// version passes.
func isForAnotherVersion(filename, version string) bool {
	version, _, _ = strings.Cut(strings.TrimPrefix(version, "v"), "+")
	match := versionInName.FindStringSubmatch(filename)
	return match != nil && match[1] != version
}

func (r *registry) addSums(ctx context.Context, to *Release, pkg registryPackage) (err error) {
	get := func(reference string) ([]byte, error) {
		if reference == "" {
			return nil, nil
		}
		target, err := pkg.doc.Resolve(reference)
		if err != nil {
			return nil, err
		}
		doc, err := r.Client.Get(ctx, target, remote.Access{})
		return doc.Body, err
	}
	for _, key := range pkg.SigningKeys.PublicKeys {
		if strings.TrimSpace(key.Armor) != "" {
			to.Keys = append(to.Keys, key.Armor+"\n"...)
		}
	}
	if to.Sums, err = get(pkg.SumsURL); err != nil {
		return err
	}
	to.Signature, err = get(pkg.SignatureURL)
	if isAbsent(err) {
		return nil // The caller decides whether a release may be unsigned.
	}
	return err
}

// addSiblings finds the other platforms in the sums, where their names
// differ from the known one only in the platform. That saves a request for each.
func (r *registry) addSiblings(to Release, filename, version, platform string) {
	stem, ok := strings.CutSuffix(filename, platform+".zip")
	if !ok {
		return
	}
	sums, _ := release.ParseSums(to.Sums) // The caller reports malformed sums, once it has checked their signature.
	for name, sum := range sums {
		other := strings.TrimSuffix(strings.TrimPrefix(name, stem), ".zip")
		if other != platform && release.IsPlatform(other) && name == stem+other+".zip" {
			hashes := lockfile.Hashes{Archive: lockfile.ArchivePrefix + sum}
			to.Archives[other] = Archive{Name: name, Hashes: hashes, Open: r.askAndDownload(version, other)}
		}
	}
}

// askAndDownload asks where a platform's archive is only once that archive is wanted.
func (r *registry) askAndDownload(version, platform string) Opener {
	return func(ctx context.Context) (io.ReadCloser, int64, error) {
		answer := Release{Archives: map[string]Archive{}}
		if _, err := r.addPackage(ctx, answer, version, platform); err != nil {
			return nil, 0, err
		}
		return answer.Archives[platform].Open(ctx)
	}
}
