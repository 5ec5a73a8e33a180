package install_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/release"
)

func count(requests []string, part string) int {
	return len(slices.DeleteFunc(requests, func(request string) bool { return !strings.Contains(request, part) }))
}

// refuse makes the server give a status to the requests that match.
func (s *server) refuse(status int, matches func(*http.Request) bool) {
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		if matches(r) {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(status)
		}
		return matches(r)
	})
}

func TestAMirrorWithNoHashesCostsOneArchive(t *testing.T) {
	s := newServer(t)
	s.signer = nil
	s.publish(store, "1.0.0")
	must(t, os.Remove(s.path(store, nameOf(store, "1.0.0").Sums())))
	s.edit(func(archives map[string]release.MirrorArchive) {
		for platform, archive := range archives {
			archives[platform] = release.MirrorArchive{URL: archive.URL}
		}
		archives["solaris_amd64"] = release.MirrorArchive{URL: "missing.zip"}
	})
	p := s.project(mirrorURL)
	p.install("installed 1.0.0", store)
	equal(t, "the archives that were downloaded", count(s.seen(), ".zip"), 1)
	contains(t, p.log.String(), "incomplete", mac+", solaris_amd64")
	p.runs("store", "1.0.0")

	teammate := p.clone(mac)
	teammate.refused(installing, nil, install.ErrNotFound, "run goplugin install "+store)
	teammate.install("installed 1.0.0", store)
	teammate.runs("store", "1.0.0")
	teammate.clone(linux).install("installed 1.0.0")

	local := newProject(t, s.dir)
	local.install("installed 1.0.0", store)
	contains(t, local.log.String(), "left out", "solaris_amd64")
	local.clone(mac).install("installed 1.0.0")
}

func TestAnotherPlatformCannotFailAnInstall(t *testing.T) {
	check := func(t *testing.T, p *project) {
		p.Platform = mac
		p.refused(installing, []string{store}, nil)
		p.Platform = linux
		p.install("installed 1.0.0", store)
		contains(t, p.log.String(), "left out", mac)
		equal(t, "the lock's lines for the other platform", strings.Count(read(t, p.LockFile), mac), 0)
	}
	for name, broken := range map[string]release.MirrorArchive{
		"no URL": {}, "plain HTTP": {URL: "http://cdn.example.com/a.zip"}, "malformed hash": {URL: "a.zip", Hashes: []string{"h1:short"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.publish(store, "1.0.0")
			s.edit(func(archives map[string]release.MirrorArchive) { archives[mac] = broken })
			check(t, s.project(mirrorURL))
		})
	}
	t.Run("registry", func(t *testing.T) {
		s := newServer(t)
		s.signer = nil
		s.publish(store, "1.0.0")
		name := nameOf(store, "1.0.0")
		_, own, _ := strings.Cut(read(t, s.path(store, name.Sums())), name.Archive(mac))
		write(t, s.path(store, name.Sums()), own)
		s.refuse(http.StatusForbidden, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/darwin/arm64") })
		check(t, s.project(""))
	})
	t.Run("oci", func(t *testing.T) {
		s := newServer(t)
		s.publish(store, "1.0.0")
		s.refuse(http.StatusNotFound, func(r *http.Request) bool {
			var listed release.MirrorVersion
			s.readJSON(store, "1.0.0.json", &listed)
			s.mu.Lock()
			defer s.mu.Unlock()
			return strings.Contains(s.blobs[filepath.Base(r.URL.Path)], strings.TrimPrefix(listed.Archives[mac].Hashes[1], "zh:")+`","mediaType`)
		})
		check(t, s.project(ociURL))
	})
}

func TestAMirrorThatKnowsOnlyItsProtocol(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	s.publish(store, "1.1.0")
	signed := s.project(mirrorURL)
	signed.install("installed 1.0.0", store+"@1.0.0")
	isOutside := func(r *http.Request) bool { return !isArchive(r) && !strings.HasSuffix(r.URL.Path, ".json") }
	for _, status := range []int{200, 204, 400, 401, 405, 406, 410, 422, 501} {
		s.on(func(w http.ResponseWriter, r *http.Request) bool {
			if isOutside(r) {
				http.Error(w, `{"errors": ["no such route"]}`, status)
			}
			return isOutside(r)
		})
		p := s.project(mirrorURL)
		p.Keys = s.signer.public
		p.refused(installing, []string{store}, install.ErrSignature, "no signature")
		p.Keys = nil
		p.install("installed 1.1.0", store)
		contains(t, p.log.String(), "unsigned")
		signed.refused(upgrading, []string{store + "@^1"}, install.ErrSignature, "no signature")
	}
	for _, status := range []int{408, 429} {
		s.refuse(status, isOutside)
		s.project(mirrorURL).refused(installing, []string{store}, nil, fmt.Sprint(status))
	}
}

func TestATokenGoesToTheServiceThatItsHostNames(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.Host == "example.com":
			reply(w, "application/json", object{"providers.v1": "https://api.example.com/v1/"})
		case r.Host == "api.example.com" && r.Header.Get("Authorization") != "Bearer secret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.Host == "api.example.com" && strings.HasSuffix(r.URL.Path, "/versions"):
			http.Redirect(w, r, "https://cache.example.com"+r.URL.Path, http.StatusFound)
		default:
			return false
		}
		return true
	})
	s.project("").refused(installing, []string{store}, nil, "401", "set TF_TOKEN_example_com")
	t.Setenv("TF_TOKEN_api_example_com", "secret")
	s.project("").install("installed 1.0.0", store)
	t.Setenv("TF_TOKEN_api_example_com", "for something else")
	t.Setenv("TF_TOKEN_example_com", "secret")
	s.project("").install("installed 1.0.0", store)
	noSecret(t, slices.DeleteFunc(s.seen(), func(request string) bool {
		return strings.HasPrefix(request, "example.com/") || strings.HasPrefix(request, "api.example.com/")
	})...)
}

func TestASourcesWarningsAreShown(t *testing.T) {
	t.Setenv("TF_TOKEN_example_com", "secret")
	s := newServer(t)
	s.publish(store, "1.0.0")
	answer := func(versions []object, warnings any) {
		s.on(func(w http.ResponseWriter, r *http.Request) bool {
			w.Header().Set("Warning", `299 - "this repository is deprecated"`)
			isList := strings.HasSuffix(r.URL.Path, "/versions")
			if isList {
				reply(w, "application/json", object{"versions": versions, "warnings": warnings})
			}
			return isList
		})
	}
	moved := []string{"It has moved to acme/shop.\x1b[2J", "Your token is secret"}
	answer(nil, moved)
	p := s.project("")
	p.refused(installing, []string{store}, install.ErrNotFound)
	contains(t, p.log.String(), "moved to acme/shop", store)

	answer([]object{{"version": "1.0.0"}}, moved)
	p.log.Reset()
	p.install("installed 1.0.0", store)
	_, err := p.List(t.Context())
	must(t, err)
	equal(t, "the warnings of an install and a list", strings.Count(p.log.String(), "moved to acme/shop"), 2)
	equal(t, "whether the log has an escape", bytes.ContainsRune(p.log.Bytes(), '\x1b'), false)
	noSecret(t, p.log.String())

	answer([]object{{"version": "1.0.0"}}, "not a list")
	s.project("").install("installed 1.0.0", store)
	p = s.project(ociURL)
	p.install("installed 1.0.0", store)
	equal(t, "the warnings of an OCI registry", strings.Count(p.log.String(), "is deprecated"), 1)
}

func TestUnreadableCredentialsMatterOnlyIfNeeded(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	for name, content := range map[string]string{
		"empty": "", "a directory": "", "HCL": `credentials "example.com" { token = "secret" }`, "another shape": `{"credentials": ["secret"]}`,
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			t.Setenv("HOME", home)
			t.Setenv("APPDATA", home)
			for _, dir := range []string{".terraform.d", "terraform.d"} {
				file := filepath.Join(home, dir, "credentials.tfrc.json")
				if name == "a directory" {
					file = filepath.Join(file, "inside")
				}
				write(t, file, content)
			}
			s.on(nil)
			s.project("").install("installed 1.0.0", store)
			s.project(mirrorURL).install("installed 1.0.0", store)

			s.refuse(http.StatusUnauthorized, func(r *http.Request) bool { return r.Host == "example.com" && r.Header.Get("Authorization") == "" })
			noSecret(t, s.project("").refused(installing, []string{store}, nil, "401", "credentials.tfrc.json is not"))
			t.Setenv("TF_TOKEN_example_com", "secret\nsecret")
			noSecret(t, s.project("").refused(installing, []string{store}, nil, "401", "line break"))
			t.Setenv("TF_TOKEN_example_com", "secret")
			s.project("").install("installed 1.0.0", store)
		})
	}
}

func TestAPublicRepositoryNeedsNothingOfDocker(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	var isPrivate atomic.Bool
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.Host == "auth.example.com":
			reply(w, "application/json", object{"token": "anonymous"})
		case r.Host == "oci.example.com" && (r.Header.Get("Authorization") == "" || isPrivate.Load()):
			w.Header().Set("Www-Authenticate", `Bearer realm="https://auth.example.com/token",service="oci"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			return false
		}
		return true
	})
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	for config, want := range map[string]string{"{": "cannot be read", `{"credsStore": "not-installed"}`: "docker-credential-not-installed"} {
		write(t, filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), config)
		isPrivate.Store(false)
		s.project(ociURL).install("installed 1.0.0", store)
		isPrivate.Store(true)
		s.project(ociURL).refused(installing, []string{store}, nil, "401", want, "docker login")
	}
}

func TestEveryKindOfFailureCountsTowardsOneLimit(t *testing.T) {
	for name, test := range map[string]struct{ from, path string }{
		"archive": {mirrorURL, ".zip"}, "JSON": {mirrorURL, "index.json"}, "tags": {ociURL, "/tags/list"},
		"manifest": {ociURL, "/manifests/1.0.0"}, "blob": {ociURL, ".zip"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			s.publish(store, "1.0.0")
			for _, period := range []int32{2, 4} {
				var tries atomic.Int32
				s.on(func(w http.ResponseWriter, r *http.Request) bool {
					if !strings.HasSuffix(r.URL.Path, test.path) {
						return false
					}
					if tries.Add(1)%period != 0 {
						w.Header().Set("Retry-After", "0")
						w.WriteHeader(http.StatusServiceUnavailable)
						return true
					}
					w.Header().Set("Content-Type", indexType)
					w.Header().Set("Content-Length", "100")
					w.(http.Flusher).Flush()
					panic(http.ErrAbortHandler)
				})
				s.project(test.from).refused(installing, []string{store}, nil)
				equal(t, "the number of requests", tries.Load(), 4)
			}
		})
	}
}
