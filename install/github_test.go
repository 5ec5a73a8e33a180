package install_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/lockfile"
)

// repository is named after its program, as TFLint's rule sets are.
const repository = "github.com/acme/acme-store"

type assets = map[string]string

type hubRelease struct {
	tag               string
	draft, prerelease bool
	assets            assets
}

// hub follows GitHub's description of its API, for an enterprise server with one repository. Its
// files are on a second server, as GitHub's are.
type hub struct {
	t          *testing.T
	api, files *httptest.Server

	mu       sync.Mutex
	releases []hubRelease
	// token, if it is set, makes the repository private.
	token     string
	digests   bool
	requests  []string
	intercept func(http.ResponseWriter, *http.Request) bool
}

func newHub(t *testing.T, releases ...hubRelease) *hub {
	h := &hub{t: t, releases: releases}
	mux := http.NewServeMux()
	for _, root := range []string{"/api/v3/repos/acme/acme-store", "/api/v3/repositories/7"} {
		mux.HandleFunc(root+"/releases", h.list)
		mux.HandleFunc(root+"/releases/tags/{tag}", h.byTag)
	}
	mux.HandleFunc("/api/v3/assets/{tag}/{name}", func(w http.ResponseWriter, r *http.Request) {
		equal(t, "what a request for an asset accepts", r.Header.Get("Accept"), "application/octet-stream")
		h.redirect(w, r)
	})
	mux.HandleFunc("/download/{tag}/{name}", func(w http.ResponseWriter, r *http.Request) {
		if h.token != "" {
			http.NotFound(w, r)
			return
		}
		h.redirect(w, r)
	})
	h.api = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.requests = append(h.requests, r.URL.Path+" "+r.Header.Get("Authorization"))
		switch {
		case h.intercept != nil && h.intercept(w, r):
		case h.token != "" && r.Header.Get("Authorization") == "":
			http.NotFound(w, r)
		case h.token != "" && r.Header.Get("Authorization") != "Bearer "+h.token:
			w.WriteHeader(http.StatusUnauthorized)
		default:
			mux.ServeHTTP(w, r)
		}
	}))
	h.files = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		equal(t, "the authorization that another host gets", r.Header.Get("Authorization"), "")
		content := "[]"
		if found := h.find(r.FormValue("tag")); found != nil {
			content = found.assets[r.FormValue("name")]
		}
		_, _ = w.Write([]byte(content)) // The client may have gone.
	}))
	t.Cleanup(h.api.Close)
	t.Cleanup(h.files.Close)
	return h
}

func (h *hub) change(apply func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	apply()
}

// project always names the test's server, so that nothing asks GitHub itself.
func (h *hub) project() *project {
	p := newProject(h.t, "github+"+h.api.URL)
	p.Offline = false
	return p
}

func (h *hub) find(tag string) *hubRelease {
	if index := slices.IndexFunc(h.releases, func(r hubRelease) bool { return r.tag == tag }); index >= 0 {
		return &h.releases[index]
	}
	return nil
}

func (h *hub) redirect(w http.ResponseWriter, r *http.Request) {
	http.Redirect(w, r, h.files.URL+"/blob?tag="+r.PathValue("tag")+"&name="+r.PathValue("name"), http.StatusFound)
}

func (h *hub) describe(r hubRelease) object {
	list := []object{{"name": "acme-store_plan9_386.zip", "state": "open"}}
	for name, content := range r.assets {
		asset := object{
			"name": name, "state": "uploaded", "digest": nil, "size": len(content),
			"url": h.api.URL + "/api/v3/assets/" + r.tag + "/" + name, "browser_download_url": h.api.URL + "/download/" + r.tag + "/" + name,
		}
		if h.digests {
			asset["digest"] = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
		}
		list = append(list, asset)
	}
	return object{"tag_name": r.tag, "draft": r.draft, "prerelease": r.prerelease, "assets": list}
}

// list gives two releases to a page.
func (h *hub) list(w http.ResponseWriter, r *http.Request) {
	page, _ := strconv.Atoi(r.FormValue("page"))
	page = max(page, 1)
	list := []object{}
	for _, found := range h.releases[min(2*page-2, len(h.releases)):min(2*page, len(h.releases))] {
		list = append(list, h.describe(found))
	}
	links := `<%[1]s1>; rel="first", <%[1]s%[2]d>; rel="prev"`
	if 2*page < len(h.releases) {
		links += `, <%[1]s%[3]d>; rel="next"`
	}
	w.Header().Set("Link", fmt.Sprintf(links, h.api.URL+"/api/v3/repositories/7/releases?page=", page-1, page+1))
	reply(w, "application/json", list)
}

func (h *hub) byTag(w http.ResponseWriter, r *http.Request) {
	if found := h.find(r.PathValue("tag")); found != nil && !found.draft {
		reply(w, "application/json", h.describe(*found))
	} else {
		http.NotFound(w, r)
	}
}

func tarOf(t *testing.T, entries ...entry) string {
	t.Helper()
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	writer := tar.NewWriter(compressed)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: int64(e.mode.Perm() | 0o644), Size: int64(len(e.content))}
		if e.mode&fs.ModeSymlink != 0 {
			header.Typeflag, header.Linkname, header.Size = tar.TypeSymlink, e.content, 0
		}
		must(t, writer.WriteHeader(header))
		_, err := writer.Write([]byte(e.content[:header.Size]))
		must(t, err)
	}
	must(t, errors.Join(writer.Close(), compressed.Close()))
	return out.String()
}

// built returns a release with an asset for Linux and one for macOS, whose names decide their formats.
func built(t *testing.T, tag, forLinux, forMac, sums, wrapper string) hubRelease {
	r := hubRelease{tag: tag, assets: assets{}}
	var lines string
	for platform, name := range map[string]string{linux: forLinux, mac: forMac} {
		content := strings.TrimPrefix(tag, "v") + " for " + platform
		files := []entry{
			{wrapper + "acme-store", content, 0o755}, {name: wrapper + "docs/"}, {name: wrapper + "docs/README.md", content: "Read me."},
			{wrapper + "README.md", "docs/README.md", fs.ModeSymlink},
		}
		switch filepath.Ext(name) {
		case ".zip":
			content = zipOf(t, files...)
		case ".gz", ".tgz":
			content = tarOf(t, files...)
		}
		r.assets[name] = content
		lines += fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), name)
	}
	if sums != "" {
		r.assets[sums] = lines
	}
	return r
}

func usual(t *testing.T, tag string) hubRelease {
	stem := "acme-store_" + strings.TrimPrefix(tag, "v") + "_"
	return built(t, tag, stem+linux+".tar.gz", stem+mac+".zip", "checksums.txt", "")
}

func (r hubRelease) signedBy(t *testing.T, s *signer, extension string) hubRelease {
	var signature strings.Builder
	must(t, openpgp.ArmoredDetachSign(&signature, s.entity, strings.NewReader(r.assets["checksums.txt"]), nil))
	r.assets["checksums.txt"+extension] = signature.String()
	return r
}

func TestGitHubReleasesAsProjectsBuildThem(t *testing.T) {
	for name, test := range map[string]struct{ forLinux, forMac, sums, wrapper string }{
		"defaults":    {"acme-store_1.0.0_linux_amd64.tar.gz", "acme-store_1.0.0_darwin_arm64.tar.gz", "acme-store_1.0.0_checksums.txt", ""},
		"uname":       {"acme-store_Linux_x86_64.tar.gz", "acme-store_Darwin_arm64.tar.gz", "acme-store_1.0.0_checksums.txt", ""},
		"TFLint":      {"acme-store_linux_amd64.zip", "acme-store_darwin_arm64.zip", "checksums.txt", ""},
		"bare":        {"acme-store-linux-amd64", "acme-store-darwin-arm64", "checksums.txt", ""},
		"wrapped tar": {"store-v1.0.0-linux-amd64.tgz", "store-v1.0.0-macOS-all.tgz", "SHA256SUMS", "./store/"},
		"wrapped zip": {"acme-store_linux_amd64.zip", "acme-store_darwin_aarch64.zip", "SHA256SUMS", "store/"},
		"digests":     {"acme-store-linux-x86_64", "acme-store_darwin_arm64.tar.gz", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := built(t, "v1.0.0", test.forLinux, test.forMac, test.sums, test.wrapper)
			for _, other := range []string{"acme-store_1.0.0_linux_amd64.deb", "acme-store-1.0.0.tar.gz", test.forLinux + ".sbom.json"} {
				r.assets[other] = "something else"
			}
			h := newHub(t, r)
			h.change(func() { h.digests = test.sums == "" })
			p := h.project()
			p.install("installed 1.0.0", repository)
			equal(t, "the program's name", filepath.Base(p.runs("store", "1.0.0").Path), "acme-store")
			contains(t, read(t, p.LockFile), "source github+"+h.api.URL, mac)
			equal(t, "the lines for an unfinished upload", strings.Count(read(t, p.LockFile), "plan9"), 0)

			teammate := p.clone(mac)
			teammate.install("installed 1.0.0")
			program := teammate.runs("acme-store", "1.0.0").Path
			teammate.Offline = true
			teammate.install("unchanged 1.0.0")
			write(t, program, "damaged")
			_, err := teammate.find("store")
			wantError(t, err, discovery.ErrChecksum)
			write(t, lockfile.KeptArchive(filepath.Dir(program)), tarOf(t, entry{"acme-store", "damaged", 0o755}))
			_, err = teammate.find("store")
			wantError(t, err, discovery.ErrChecksum)
			teammate.Offline = false
			teammate.install("repaired 1.0.0")
			teammate.runs("store", "1.0.0")

			h.change(func() { r.assets[test.forMac] = r.assets[test.forLinux] })
			p.clone(mac).refused(installing, nil, install.ErrChecksum)
			p.want("removed 1.0.0")(p.Remove(t.Context(), "store"))
			equal(t, "what is left", p.state(), ".\n"+fmt.Sprintf("goplugin.lock %.4x", sha256.Sum256([]byte("goplugin-lock 1\n")))+"\nplugins")
		})
	}
}

func TestGitHubTagsAreVersions(t *testing.T) {
	draft, flagged := usual(t, "v3.0.0"), usual(t, "v2.0.0")
	draft.draft, flagged.prerelease = true, true
	h := newHub(t, draft, flagged, hubRelease{tag: "nightly"}, usual(t, "v1.0.1"), usual(t, "v1.3.0-rc.1"), usual(t, "v1.0.0"), usual(t, "1.2.0"))
	p := h.project()
	p.install("installed 1.0.1", repository+"@~1.0")
	listings, err := p.List(t.Context())
	must(t, err)
	equal(t, "the latest version", listings[0].Latest, "1.2.0")
	p.want("installed 1.2.0")(p.Upgrade(t.Context(), "store@>= 1"))
	p.clone(mac).install("installed 1.2.0")
	p.install("installed 2.0.0", "store@2.0.0")
	p.clone(mac).install("installed 2.0.0")
	p.refused(installing, []string{"store@3.0.0"}, install.ErrNotFound)
	p.refused(installing, []string{"github.com/acme/other.js"}, install.ErrNotFound, "404", "if it is private")
	equal(t, "the notices of a move", strings.Count(p.log.String(), "moved"), 0)

	h.change(func() {
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			rest, isOld := strings.CutPrefix(r.URL.RequestURI(), "/api/v3/repos/acme/acme-store")
			if isOld {
				http.Redirect(w, r, "/api/v3/repositories/7"+rest, http.StatusMovedPermanently)
			}
			return isOld
		}
	})
	p = h.project()
	p.install("installed 1.2.0", repository)
	contains(t, p.log.String(), "has moved")

	h.change(func() {
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			w.Header().Set("Link", "<"+r.URL.Path+`>; rel="next"`)
			reply(w, "application/json", []object{})
			return true
		}
	})
	h.project().refused(installing, []string{repository}, nil, "more pages than the limit")
}

func TestGitHubSignatures(t *testing.T) {
	publisher := newSigner(t)
	h := newHub(t, usual(t, "v1.0.0").signedBy(t, publisher, ".sig"))
	p := h.project()
	p.install("installed 1.0.0", repository)
	contains(t, p.log.String(), "--key")
	p.Keys = newSigner(t).public
	p.refused(installing, []string{repository}, install.ErrSignature, "not among the trusted keys")
	p.Keys = publisher.public
	equal(t, "the signer", p.install("unchanged 1.0.0", repository)[0].Signer, publisher.fingerprint)
	p.clone(mac).install("installed 1.0.0")

	publish := func(r hubRelease) { h.change(func() { h.releases = append(h.releases[:1], r) }) }
	withCosign := usual(t, "v1.1.0")
	withCosign.assets["checksums.txt.sig"] = "MEUCIQDx5b2Zr8="
	publish(withCosign)
	p.refused(upgrading, nil, install.ErrSignature, "no signature")
	h.project().install("installed 1.1.0", repository)

	forged := usual(t, "v1.1.0").signedBy(t, publisher, ".sig")
	forged.assets["checksums.txt"] += "# Changed.\n"
	publish(forged)
	p.refused(upgrading, nil, install.ErrSignature, "does not vouch")

	publish(hubRelease{tag: "v1.1.0", assets: maps.Clone(h.releases[0].assets)})
	p.refused(upgrading, nil, install.ErrNotFound, "acme-store_1.0.0_linux_amd64.tar.gz")

	withCosign.assets["signing-key.asc"] = string(publisher.public)
	publish(withCosign.signedBy(t, publisher, ".asc"))
	p.Keys = nil
	equal(t, "the signer", p.want("installed 1.1.0")(p.Upgrade(t.Context()))[0].Signer, publisher.fingerprint)
}

func TestGitHubChecksumsInFilesOfTheirOwn(t *testing.T) {
	const name = "acme-store_linux_amd64.tar.gz"
	r := built(t, "v1.0.0", name, "acme-store_darwin_arm64.zip", "", "")
	r.assets[name+".sha256"] = fmt.Sprintf("%x", sha256.Sum256([]byte(r.assets[name])))
	h := newHub(t, r)
	p := h.project()
	p.install("installed 1.0.0", repository)
	contains(t, p.log.String(), "incomplete", mac)
	h.change(func() { r.assets[name] = tarOf(t, entry{"acme-store", "swapped", 0o755}) })
	h.project().refused(installing, []string{repository}, install.ErrChecksum)
}

func TestGitHubBareProgramIsWhatTheReleaseLists(t *testing.T) {
	const name = "acme-store-linux-amd64"
	r := built(t, "v1.0.0", name, "acme-store-darwin-arm64", "", "")
	h := newHub(t, r)
	h.change(func() {
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.HasPrefix(r.URL.Path, "/download/") {
				return false
			}
			_, _ = w.Write([]byte("<html>Please sign in.</html>")) // The client may have gone.
			return true
		}
	})
	h.project().refused(installing, []string{repository}, install.ErrChecksum, "login page")
	h.change(func() { h.intercept, r.assets[name] = nil, "" })
	h.project().refused(installing, []string{repository}, install.ErrArchive, "is empty")
}

func TestGitHubChecksumsForEachSystem(t *testing.T) {
	r := usual(t, "v1.0.0")
	for line := range strings.Lines(r.assets["checksums.txt"]) {
		r.assets["checksums_"+strings.Split(line, "_")[2]+".txt"] = line
	}
	r.assets["checksums.txt"] = strings.Repeat("ab", 64) + "  acme-store_1.0.0_linux_amd64.tar.gz\n"
	h := newHub(t, r)
	h.project().install("installed 1.0.0", repository)
	h.change(func() {
		r.assets["acme-store_1.0.0_linux_amd64.tar.gz"] = tarOf(t, entry{"acme-store", "swapped", 0o755})
	})
	h.project().refused(installing, []string{repository}, install.ErrChecksum, "not what the source describes")
}

func TestGitHubLockKeepsItsAsset(t *testing.T) {
	r := usual(t, "v1.0.0")
	h := newHub(t, r)
	p := h.project()
	p.install("installed 1.0.0", repository)
	h.change(func() {
		const name = "acme-store_1.0.0_darwin_arm64.tar.gz"
		r.assets[name] = tarOf(t, entry{"acme-store", "built again", 0o755})
		r.assets["checksums.txt"] += fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(r.assets[name])), name)
	})
	teammate := p.clone(mac)
	teammate.install("installed 1.0.0")
	teammate.runs("store", "1.0.0")
	p.want("unchanged 1.0.0")(p.Upgrade(t.Context()))
}

func TestGitHubReleaseWithNoFilesYet(t *testing.T) {
	h := newHub(t, hubRelease{tag: "v1.1.0"}, hubRelease{tag: "store/v1.2.0"})
	h.project().refused(installing, []string{repository}, install.ErrNotFound, "v1.1.0, store/v1.2.0")
	h.change(func() { h.releases = append(h.releases, usual(t, "v1.0.0")) })
	h.project().install("installed 1.0.0", repository)
	h.project().refused(installing, []string{repository + "@1.1.0"}, install.ErrNotFound, "a zip file or a bare program")
}

func TestGitHubTokenGoesOnlyToItsServer(t *testing.T) {
	h := newHub(t, usual(t, "v1.0.0"))
	h.change(func() { h.token = "secret" })
	t.Setenv("GITHUB_TOKEN", "secret")
	h.project().refused(installing, []string{repository}, install.ErrNotFound, "GITHUB_SERVER_URL="+h.api.URL)
	h.change(func() { noSecret(t, h.requests...) })

	t.Setenv("GITHUB_SERVER_URL", h.api.URL)
	p := h.project()
	p.install("installed 1.0.0", repository)
	p.clone(mac).install("installed 1.0.0")
	noSecret(t, read(t, p.LockFile), p.log.String())
	t.Setenv("GITHUB_TOKEN", "an old secret")
	noSecret(t, h.project().refused(installing, []string{repository}, nil, "401", "check GITHUB_TOKEN"))

	// The second server checks that no request to it has a token.
	h.change(func() {
		h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Link", "<"+h.files.URL+`>; rel="next"`)
			reply(w, "application/json", []object{{"tag_name": "v1.0.0", "assets": []object{{"name": "a_linux_amd64.zip", "url": h.files.URL}}}})
			return true
		}
	})
	h.project().refused(installing, []string{repository}, install.ErrArchive)
}

func TestAnEnterpriseAddressInAWorkflow(t *testing.T) {
	s := newServer(t)
	t.Setenv("GITHUB_SERVER_URL", "https://git.example.com")
	t.Setenv("GITHUB_TOKEN", "token")
	s.project("").refused(installing, []string{"git.example.com/acme/store"}, install.ErrNotFound)
	equal(t, "the requests", strings.Join(s.seen(), "\n"), "git.example.com/api/v3/repos/acme/store/releases Bearer token")
}

func TestGitHubRateLimits(t *testing.T) {
	// The server's clock is an hour behind, and its times count from that clock.
	now := time.Now().Add(-time.Hour)
	resetIn := func(wait time.Duration) http.Header {
		return http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {fmt.Sprint(now.Add(wait).Unix())}}
	}
	for name, test := range map[string]struct {
		status int
		header http.Header
		want   []string
	}{
		"used up":                 {403, resetIn(30 * time.Minute), []string{"try again in 30m0s", "GITHUB_TOKEN"}},
		"used up, with 429":       {429, resetIn(30 * time.Minute), []string{"try again in 30m0s"}},
		"about to be reset":       {403, resetIn(0), nil},
		"secondary":               {403, http.Header{"Retry-After": {"0"}, "X-Ratelimit-Remaining": {"9"}}, nil},
		"secondary, with no time": {429, nil, []string{"try again in 1m1s"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t, usual(t, "v1.0.0"))
			h.change(func() {
				h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
					h.intercept = nil
					maps.Copy(w.Header(), test.header)
					w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
					w.WriteHeader(test.status)
					return true
				}
			})
			want := 1
			if test.want != nil {
				h.project().refused(installing, []string{repository}, nil, test.want...)
			} else {
				h.project().install("installed 1.0.0", repository)
				want = 2
			}
			h.change(func() { equal(t, "the requests that count towards the limit", count(h.requests, "/api/"), want) })
		})
	}
}
