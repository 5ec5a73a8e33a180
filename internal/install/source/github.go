package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/install/signature"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

const (
	// gitHubScheme goes before the URL of a GitHub server, which would otherwise be a mirror's.
	gitHubScheme = "github+"
	// maxPages, of a hundred releases each, also ends a listing whose pages go round in a circle.
	maxPages = 100
	// maxSums bounds the lists of checksums that are read in search of a build.
	maxSums = 8
)

// gitHub reads the releases of the repository that has the address's namespace and name.
type gitHub struct {
	Params
	server, api *url.URL
	// listed is set by Versions. It spares Release a request, of which GitHub allows few.
	listed map[string]gitHubRelease
}

type gitHubRelease struct {
	Tag        string  `json:"tag_name"`
	Draft      bool    `json:"draft"`
	Prerelease bool    `json:"prerelease"`
	Assets     []asset `json:"assets"`

	// page is where the release was read. It has no body.
	page remote.Document
}

// finishedAssets are sorted by name.
func (r gitHubRelease) finishedAssets() []asset {
	assets := slices.DeleteFunc(slices.Clone(r.Assets), asset.isUnfinished)
	slices.SortFunc(assets, func(a, b asset) int { return strings.Compare(a.Name, b.Name) })
	return assets
}

func newGitHub(location string, params Params) (Source, error) {
	server, err := parseURL(strings.TrimPrefix(location, gitHubScheme))
	if err != nil {
		return nil, err
	}
	server.Path = strings.TrimSuffix(strings.TrimRight(server.Path, "/"), "/api/v3")
	if server.Path != "" {
		return nil, fmt.Errorf("a GitHub source names only the server, as in %s%s://%s; the address has the rest",
			gitHubScheme, server.Scheme, server.Host)
	}
	return &gitHub{Params: params, server: server, api: apiOf(server)}, nil
}

// apiOf returns the root of a server's API. GitHub's own servers have a separate host for it.
func apiOf(server *url.URL) *url.URL {
	host := strings.TrimPrefix(strings.ToLower(server.Host), "api.")
	if host == "github.com" || strings.HasSuffix(host, ".ghe.com") {
		return &url.URL{Scheme: server.Scheme, Host: "api." + host, Path: "/"}
	}
	return &url.URL{Scheme: server.Scheme, Host: server.Host, Path: "/api/v3"}
}

func (g *gitHub) access(accept string) remote.Access {
	access := g.Client.GitHubAccess(g.api, g.server)
	access.Header = http.Header{"Accept": {accept}, remote.GitHubVersionHeader: {"2022-11-28"}}
	return access
}

func (g *gitHub) releases() *url.URL {
	return g.api.JoinPath("repos", g.Address.Namespace, g.Address.Type, "releases")
}

// read decodes a page of the API, and returns the page without its body.
func (g *gitHub) read(ctx context.Context, target *url.URL, into any) (remote.Document, error) {
	page, err := g.getJSON(ctx, target, g.access("application/vnd.github+json"), into)
	if err == nil && page.URL.Path != target.Path {
		g.Client.Notice(g.Address.String(), "the repository has moved, and someone else could take its old name")
	}
	page.Body = nil
	return page, err
}

func (g *gitHub) Versions(ctx context.Context) ([]string, error) {
	g.listed = map[string]gitHubRelease{}
	next := g.releases()
	next.RawQuery = "per_page=100"
	var tags []string
	for pages := 0; next != nil; pages++ {
		if pages == maxPages {
			return nil, fmt.Errorf("%s has more pages than the limit of %d", remote.Show(next), maxPages)
		}
		var releases []gitHubRelease
		page, err := g.read(ctx, next, &releases)
		if err != nil {
			return nil, err
		}
		for _, found := range releases {
			found.page = page
			g.list(found)
			tags = append(tags, found.Tag)
		}
		if next, err = nextPage(page); err != nil {
			return nil, err
		}
	}
	if len(g.listed) == 0 && len(tags) > 0 {
		return nil, fmt.Errorf("a published release with files and a tag such as v1.2.3 was %w; the tags are %.200q",
			ErrNotFound, strings.Join(tags, ", "))
	}
	return slices.Collect(maps.Keys(g.listed)), nil
}

// list notes a release that may be chosen. A release that only its flag marks as a pre-release has
// to be asked for by its exact version. So has one with no files, whose workflow may still be running.
func (g *gitHub) list(found gitHubRelease) {
	version, err := release.ParseVersion(found.Tag)
	if err != nil || found.Draft {
		return
	}
	exact, _ := release.ParseVersion(strings.TrimLeft(g.Constraint, "= ")) // A range is no version.
	core, _, _ := strings.Cut(version, "+")
	isFlagged := found.Prerelease && !strings.Contains(core, "-")
	if (isFlagged || len(found.finishedAssets()) == 0) && version != exact {
		return
	}
	// Of the tags 1.2.3 and v1.2.3, find takes the second too.
	if _, seen := g.listed[version]; !seen || found.Tag != version {
		g.listed[version] = found
	}
}

var nextLink = regexp.MustCompile(`<([^>]*)>[^<]*;\s*rel="?next\b`)

// nextPage returns nil after the last page.
func nextPage(page remote.Document) (*url.URL, error) {
	match := nextLink.FindStringSubmatch(strings.Join(page.Header.Values("Link"), ","))
	if match == nil {
		return nil, nil
	}
	return page.Resolve(match[1])
}

func (g *gitHub) find(ctx context.Context, version string) (found gitHubRelease, err error) {
	if found, ok := g.listed[version]; ok {
		return found, nil
	}
	for _, tag := range []string{"v" + version, version} {
		found.page, err = g.read(ctx, g.releases().JoinPath("tags", tag), &found)
		if !errors.Is(err, ErrNotFound) {
			break
		}
	}
	return found, err
}

func (g *gitHub) Release(ctx context.Context, version, platform string) (Release, error) {
	found, err := g.find(ctx, version)
	if err != nil {
		return Release{}, err
	}
	found.Assets = found.finishedAssets()
	project, builds, err := chooseBuilds(found.Assets, version, g.stem(), g.Address.Type)
	if err != nil {
		return Release{}, err
	}
	own := slices.DeleteFunc(slices.Clone(builds), func(b build) bool { return b.platform != platform })
	r, err := g.readSums(ctx, found, project, own)
	if err != nil {
		return Release{}, err
	}
	sums, _ := release.ParseSums(r.Sums) // The caller reports a list that is malformed.
	for _, b := range builds {
		// A publisher may add a better asset to a release after someone has locked another.
		if _, taken := r.Archives[b.platform]; !taken || b.hasHash(g.Locked[b.platform].Archive, sums) {
			r.Archives[b.platform] = g.archive(found, b)
		}
	}
	if own, ok := r.Archives[platform]; ok && r.Sums == nil {
		r.Archives[platform], err = g.withOwnSum(ctx, found, own)
	}
	return r, err
}

func (g *gitHub) stem() string { return release.Stem(g.Prefix, g.Address.Type) }

func (g *gitHub) archive(from gitHubRelease, b build) Archive {
	archive := Archive{Name: b.Name, Size: b.Size}
	if b.isBare {
		archive.Program = g.stem()
		if strings.HasPrefix(b.platform, "windows_") {
			archive.Program += ".exe"
		}
	}
	target, access, err := g.locate(from, b.asset)
	if sum, ok := strings.CutPrefix(b.Digest, "sha256:"); ok && err == nil {
		archive.Hashes, err = parseHashes(lockfile.ArchivePrefix + sum)
	}
	archive.Open, archive.Err = g.download(target, access), err
	return archive
}

// locate returns where an asset's content is. Only the API serves a private repository's assets,
// and only the browser's link is free of the rate limit.
func (g *gitHub) locate(from gitHubRelease, a asset) (*url.URL, remote.Access, error) {
	access, reference := g.access("application/octet-stream"), a.PublicURL
	if access.HasToken() {
		reference = a.URL
	}
	target, err := from.page.Resolve(reference)
	return target, access, err
}

// content returns the first of a release's assets that matches, or nil.
func (g *gitHub) content(ctx context.Context, from gitHubRelease, matches func(name string) bool) ([]byte, error) {
	index := slices.IndexFunc(from.Assets, func(a asset) bool { return matches(a.Name) })
	if index < 0 {
		return nil, nil
	}
	target, access, err := g.locate(from, from.Assets[index])
	if err != nil {
		return nil, err
	}
	doc, err := g.Client.Get(ctx, target, access)
	return doc.Body, err
}

func named(want string) func(string) bool { return func(name string) bool { return name == want } }

// findSums returns the first list of checksums that has one of the builds, or else the first of all.
// A release may have a list for each system, or for each project.
func (g *gitHub) findSums(
	ctx context.Context, from gitHubRelease, project string, builds []build,
) (name string, content []byte, _ error) {
	names := sumsNames(from.Assets, project)
	for i, candidate := range names[:min(len(names), maxSums)] {
		text, err := g.content(ctx, from, named(candidate))
		if err != nil {
			return "", nil, err
		}
		sums, _ := release.ParseSums(text) // A list of another kind of hash has no build.
		if slices.ContainsFunc(builds, func(b build) bool { return sums[b.Name] != "" }) {
			return candidate, text, nil
		}
		if i == 0 {
			name, content = candidate, text
		}
	}
	return name, content, nil
}

// readSums returns a release that has the sums, their signature and a key, and no archive yet.
func (g *gitHub) readSums(ctx context.Context, from gitHubRelease, project string, own []build) (Release, error) {
	name, sums, err := g.findSums(ctx, from, project, own)
	r := Release{Archives: map[string]Archive{}, Sums: sums}
	if name == "" {
		return r, err
	}
	for _, extension := range []string{".sig", ".asc", ".gpg", ".gpgsig"} {
		content, err := g.content(ctx, from, named(name+extension))
		if err != nil {
			return r, err
		}
		if signature.IsOpenPGP(content) {
			r.Signature = append(r.Signature, signature.Binary(content)...)
		}
	}
	r.Keys, err = g.content(ctx, from, func(name string) bool { return strings.HasSuffix(name, "signing-key.asc") })
	return r, err
}

// withOwnSum adds the hash in ARCHIVE.sha256, which GoReleaser can write in place of one list.
func (g *gitHub) withOwnSum(ctx context.Context, from gitHubRelease, archive Archive) (Archive, error) {
	content, err := g.content(ctx, from, named(archive.Name+".sha256"))
	if content == nil || err != nil {
		return archive, err
	}
	// The hash may come alone, or with a name as sha256sum prints it.
	sum := regexp.MustCompile(`\b[0-9a-fA-F]{64}\b`).Find(plaintext.Decode(content))
	archive.Hashes, err = parseHashes(archive.Hashes.Archive, lockfile.ArchivePrefix+string(sum))
	return archive, err
}
