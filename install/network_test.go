package install_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/goplugin/goplugin/install"
)

func noSecret(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(text, "secret") {
			t.Errorf("a secret is shown in:\n%s", text)
		}
	}
}

func isArchive(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, ".zip") }

func TestTokensGoOnlyToTheirOwnHost(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		denied := r.Host != "cdn.example.com" && !isArchive(r) && r.Header.Get("Authorization") == ""
		if denied {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return denied
	})
	s.project("").refused(installing, []string{store}, nil, "401", "set TF_TOKEN_example_com")
	s.project(mirrorURL).refused(installing, []string{store}, nil, "401", "set TF_TOKEN_mirror_example_com")
	s.seen()

	t.Setenv("TF_TOKEN_example_com", "secret-example.com")
	t.Setenv("TF_TOKEN_mirror_example_com", "secret-mirror.example.com")
	t.Setenv("TF_TOKEN_cdn_example_com", "secret-cdn.example.com")
	for _, from := range []string{"", mirrorURL} {
		p := s.project(from)
		p.install("installed 1.0.0", store)
		noSecret(t, read(t, p.LockFile), p.log.String())
	}
	for _, request := range s.seen() {
		target, got, _ := strings.Cut(request, " ")
		host, _, _ := strings.Cut(target, "/")
		want := "Bearer secret-" + host
		if host == "cdn.example.com" || strings.HasSuffix(target, ".zip") {
			want = ""
		}
		equal(t, "the authorization of "+target, got, want)
	}

	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		if isArchive(r) {
			http.Error(w, "you asked for "+r.URL.String(), http.StatusForbidden)
		}
		return isArchive(r)
	})
	noSecret(t, s.project("").refused(installing, []string{store}, nil, "403", ".zip"))
}

func TestServiceDiscovery(t *testing.T) {
	t.Setenv("TF_TOKEN_example_com", "secret")
	s := newServer(t)
	s.publish(store, "1.0.0")
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		switch r.Host + r.URL.Path {
		case "example.com/.well-known/terraform.json":
			http.Redirect(w, r, "https://api.example.com/moved/discovery.json", http.StatusFound)
		case "api.example.com/moved/discovery.json":
			reply(w, "application/json", object{"providers.v1": "../v1"})
		default:
			return false
		}
		return true
	})
	s.project("").install("installed 1.0.0", store)
	requests := s.seen()
	contains(t, strings.Join(requests, "\n"), "api.example.com/v1/acme/store/versions")
	noSecret(t, requests[1:]...)

	for want, answer := range map[string]http.HandlerFunc{
		"is not a registry: it": http.NotFound,
		"application/json":      func(w http.ResponseWriter, _ *http.Request) { reply(w, "text/html", object{"providers.v1": "/v1/"}) },
		"names providers.v1": func(w http.ResponseWriter, _ *http.Request) {
			reply(w, "application/json", object{"modules.v1": "/v1/"})
		},
		"use https://": func(w http.ResponseWriter, _ *http.Request) {
			reply(w, "application/json", object{"providers.v1": "http://example.com/v1/"})
		},
	} {
		s.on(func(w http.ResponseWriter, r *http.Request) bool { answer(w, r); return true })
		s.project("").refused(installing, []string{store}, nil, want)
	}
}

func TestDockerCredentials(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	login := base64.StdEncoding.EncodeToString([]byte("ada:secret-password"))
	var echo atomic.Bool
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		switch authorization := r.Header.Get("Authorization"); {
		case r.Host == "auth.example.com" && authorization == "Basic "+login:
			reply(w, "application/json", object{"token": "secret-token"})
		case r.Host != "cdn.example.com" && authorization != "Bearer secret-token":
			w.Header().Set("Www-Authenticate", `Bearer realm="https://auth.example.com/token",service="oci"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.Host == "cdn.example.com" && echo.Load():
			w.WriteHeader(http.StatusForbidden)
			reply(w, "application/json", object{"errors": []object{{"code": "DENIED", "message": "secret-token secret-password " + login}}})
		default:
			return false
		}
		return true
	})
	config := filepath.Join(t.TempDir(), "config.json")
	t.Setenv("DOCKER_CONFIG", filepath.Dir(config))
	logIn := func(host, auth string) { write(t, config, fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, auth)) }
	p := s.project(ociURL)

	logIn("other.example.com", login)
	p.refused(installing, []string{store}, nil, "401", "docker login oci.example.com")
	logIn("oci.example.com", base64.StdEncoding.EncodeToString([]byte("secret with no colon")))
	noSecret(t, p.refused(installing, []string{store}, nil, "Docker's config.json"))

	logIn("oci.example.com", login)
	echo.Store(true)
	text := p.refused(installing, []string{store}, nil, "403")
	noSecret(t, strings.ReplaceAll(text, login, "secret"))
	echo.Store(false)
	p.install("installed 1.0.0", store)
	noSecret(t, read(t, p.LockFile), p.log.String())
	noSecret(t, slices.DeleteFunc(s.seen(), func(request string) bool { return !strings.HasPrefix(request, "cdn.") })...)
}

func TestEveryRequestSurvivesAFailure(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"429": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"502": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"broken body": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Length", "100")
			_, _ = w.Write([]byte("{")) // The client may have gone.
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachSource(t, func(t *testing.T, s *server, p *project) {
				s.publish(store, "1.0.0")
				var failed sync.Map
				s.on(func(w http.ResponseWriter, r *http.Request) bool {
					_, again := failed.LoadOrStore(r.URL.Path, true)
					if !again {
						fail(w, r)
					}
					return !again
				})
				equal(t, "the signer", p.install("installed 1.0.0", store)[0].Signer, s.signer.fingerprint)
				p.runs("store", "1.0.0")
				noSecret(t, p.log.String())
			})
		})
	}
}

func TestStaticHostsThatHaveNoSignature(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	for _, test := range []struct {
		status   int
		unsigned bool
	}{{http.StatusForbidden, true}, {http.StatusOK, true}, {http.StatusServiceUnavailable, false}} {
		s.on(func(w http.ResponseWriter, r *http.Request) bool {
			missing := !isArchive(r) && !strings.HasSuffix(r.URL.Path, ".json")
			if missing {
				w.Header().Set("Retry-After", "0")
				http.Error(w, "<!DOCTYPE html>", test.status)
			}
			return missing
		})
		if p := s.project(mirrorURL); test.unsigned {
			p.install("installed 1.0.0", store)
			contains(t, p.log.String(), "unsigned")
		} else {
			p.refused(installing, []string{store}, nil, "503")
		}
	}
}

func TestPlainHTTPOnLoopback(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	listener := httptest.NewServer(http.FileServer(http.Dir(m.dir)))
	defer listener.Close()
	p := newProject(t, listener.URL)
	p.Offline = false
	p.install("installed 1.0.0", store)
}

func TestDownloadsRunSideBySide(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	s.publish(notify, "1.0.0")
	var started atomic.Int32
	both := make(chan struct{})
	s.on(func(_ http.ResponseWriter, r *http.Request) bool {
		if isArchive(r) {
			if started.Add(1) == 2 {
				close(both)
			}
			<-both
		}
		return false
	})
	p := s.project(mirrorURL)
	events := map[string][]install.Event{} // The race detector would see two calls at once.
	p.Progress = func(event install.Event) { events[event.Address] = append(events[event.Address], event) }
	p.install("installed 1.0.0, installed 1.0.0", store, notify)
	for _, address := range []string{store, notify} {
		size := int64(len(read(t, s.path(address, nameOf(address, "1.0.0").Archive(linux)))))
		var got []string
		for _, event := range events[address] {
			if event.Done == 0 || event.Done == size {
				got = append(got, fmt.Sprint(event.Stage, " ", event.Done/size, " of ", event.Total/size))
			}
		}
		equal(t, "the events of "+address, strings.Join(got, ", "), "downloading 0 of 1, downloading 1 of 1, verifying 1 of 1, verified 1 of 1")
	}
}

func TestADownloadThatMustStop(t *testing.T) {
	s := newServer(t)
	s.publish(store, "1.0.0")
	endless := func(size int64) {
		s.on(func(w http.ResponseWriter, r *http.Request) bool {
			if isArchive(r) {
				w.Header().Set("Content-Length", fmt.Sprint(size))
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			}
			return isArchive(r)
		})
	}
	p := s.project(mirrorURL)
	endless(4<<30 + 1)
	p.refused(installing, []string{store}, install.ErrArchive, "limit of 4 GiB")

	endless(1000)
	ctx, cancel := context.WithCancel(t.Context())
	var last install.Stage
	p.Progress = func(event install.Event) { last = event.Stage; cancel() }
	p.refused(func(i install.Installer, _ context.Context, plugins ...string) ([]install.Result, error) {
		return i.Install(ctx, plugins...)
	}, []string{store}, context.Canceled)
	equal(t, "the last stage", last, install.Failed)
}
