//go:build unix

package interop_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/goplugin/goplugin/interop/internal/harness"
)

// releaseFile returns the name of one of a version's files.
func releaseFile(version, end string) string {
	return providerPrefix + "framework_" + version + "_" + end
}

// serveProviderRegistry serves Terraform's provider registry protocol for the releases in dir, and returns the provider's address.
// Like a real registry, it takes each archive's sum from SHA256SUMS, and has the publisher's key on file.
func (s *shipping) serveProviderRegistry(t *testing.T, dir string) string {
	t.Helper()
	type object = map[string]any
	reply := func(w http.ResponseWriter, document object) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(document) // The client reports a broken reply.
	}
	// sumsOf maps each platform of a version to the sum of its archive.
	sumsOf := func(version string) map[string]string {
		content, _ := os.ReadFile(filepath.Join(dir, releaseFile(version, "SHA256SUMS"))) // A version without sums has no platforms.
		sums := map[string]string{}
		for _, line := range regexp.MustCompile(`(\w+)  .*_(\w+_\w+)\.zip`).FindAllStringSubmatch(string(content), -1) {
			sums[line[2]] = line[1]
		}
		return sums
	}
	protocols, key := []string{"6.0"}, object{"key_id": s.key.fingerprint[24:], "ascii_armor": contentOf(t, s.key.public)}
	index := decodeJSON[struct{ Versions object }](t, contentOf(t, filepath.Join(dir, "index.json")))

	mux := http.NewServeMux()
	mux.Handle("GET /files/", http.StripPrefix("/files", http.FileServer(http.Dir(dir))))
	mux.HandleFunc("GET /.well-known/terraform.json", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, object{"providers.v1": "/v1/providers/"})
	})
	mux.HandleFunc("GET /v1/providers/test/framework/versions", func(w http.ResponseWriter, _ *http.Request) {
		var versions []object
		for version := range index.Versions {
			var platforms []object
			for platform := range sumsOf(version) {
				goos, goarch, _ := strings.Cut(platform, "_")
				platforms = append(platforms, object{"os": goos, "arch": goarch})
			}
			versions = append(versions, object{"version": version, "protocols": protocols, "platforms": platforms})
		}
		reply(w, object{"versions": versions})
	})
	mux.HandleFunc("GET /v1/providers/test/framework/{version}/download/{os}/{arch}", func(w http.ResponseWriter, r *http.Request) {
		version, platform := r.PathValue("version"), r.PathValue("os")+"_"+r.PathValue("arch")
		archive, sums, sum := releaseFile(version, platform+".zip"), releaseFile(version, "SHA256SUMS"), sumsOf(version)[platform]
		if sum == "" {
			http.NotFound(w, r)
			return
		}
		reply(w, object{
			"protocols": protocols, "os": r.PathValue("os"), "arch": r.PathValue("arch"), "filename": archive, "shasum": sum,
			"download_url": "/files/" + archive, "shasums_url": "/files/" + sums, "shasums_signature_url": "/files/" + sums + ".sig",
			"signing_keys": object{"gpg_public_keys": []object{key}},
		})
	})
	return serveTLS(t, mux).Listener.Addr().String() + "/test/framework"
}

func (s *shipping) testRegistryPassword(t *testing.T) {
	registry, u := startOCIRegistry(t, &s.tls), s.newUser(t)
	place := "oci://" + registry.host + "/test/framework"
	publish := []string{"publish", "--prefix", providerPrefix, "--to", place, "--sign-key", s.key.secret, providerAddress + "@1.0.0", writeScript(t, "hello")}
	install := installArgs("--from", place, providerAddress)
	const wrong = "a-mistaken-password"
	refused := func() {
		t.Helper()
		for _, args := range [][]string{publish, install} {
			_, err := u.try(t, s.command, args...)
			harness.Fails(t, err, "exit status 1", "docker login")
			harness.Lacks(t, err.Error(), wrong)
		}
	}
	refused()
	u.login(t, registry, wrong)
	refused()

	u.login(t, registry, registryPassword)
	u.run(t, s.command, publish...)
	harness.Contains(t, u.run(t, s.command, install...), "1.0.0, signed by "+s.key.fingerprint)
	harness.Lacks(t, u.read(t, "goplugin.lock"), registryPassword)
}

// testRegistryRival holds a publisher up at a chosen request, by a proxy in front of the registry.
func (s *shipping) testRegistryRival(t *testing.T) {
	registry := startOCIRegistry(t, nil)
	// hold starts a publisher, and returns once it has made a PUT whose path has the part. With late, only the answer is held back.
	hold := func(t *testing.T, repository, part string, late bool) (publisher *harness.Process, resume func()) {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.host})
		reached, resumed := make(chan struct{}), make(chan struct{})
		pause := sync.OnceFunc(func() { close(reached); <-resumed })
		pauseAt := func(r *http.Request) {
			if r.Method == http.MethodPut && strings.Contains(r.URL.Path, part) {
				pause()
			}
		}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !late {
				pauseAt(r)
			}
			proxy.ServeHTTP(w, r)
		}))
		proxy.ModifyResponse = func(response *http.Response) error { pauseAt(response.Request); return nil }
		resume = sync.OnceFunc(func() { close(resumed) })
		t.Cleanup(func() { resume(); server.Close() })

		cmd := exec.Command(s.command, "publish", "--prefix", providerPrefix, "--to", "oci://"+server.Listener.Addr().String()+"/"+repository, providerAddress+"@1.0.0", writeScript(t, "held"))
		cmd.Env = newUser(t, "TMPDIR="+t.TempDir()).env // A killed publisher cannot remove its temporary files.
		publisher = harness.Start(t, cmd)
		harness.Await(t, "the publisher's request", reached)
		return publisher, resume
	}
	rivalWins := func(t *testing.T, repository string, then func()) {
		u, place := s.newUser(t), "oci://"+registry.host+"/"+repository
		release := s.publish(t, u, "--to", place, providerAddress+"@1.0.0", writeScript(t, "rival"))
		then()
		harness.Equal(t, "the installed package beside the rival's", s.install(t, u, "--from", place, providerAddress).Hash, release.Archives[0].Hash)
	}

	t.Run("overtaken", func(t *testing.T) {
		publisher, resume := hold(t, "overtaken", "/blobs/uploads/", false)
		rivalWins(t, "overtaken", func() {
			resume()
			harness.Fails(t, publisher.Exit(t), "exit status 1")
			harness.Contains(t, publisher.Output.String(), "already released")
		})
	})
	t.Run("killed", func(t *testing.T) {
		publisher, _ := hold(t, "killed", "/manifests/sha256:", true)
		harness.Must(t, publisher.Kill())
		harness.Fails(t, publisher.Exit(t), "killed")
		_, err := s.newUser(t).try(t, s.command, installArgs("--from", "oci://"+registry.host+"/killed", providerAddress)...)
		harness.Fails(t, err, "exit status 1", "not found")
		rivalWins(t, "killed", func() {})
	})
	t.Run("replaced at the last moment", func(t *testing.T) {
		s.publish(t, s.newUser(t), "--to", "oci://"+registry.host+"/replaced", providerAddress+"@0.9.0", writeScript(t, "rival"))
		publisher, resume := hold(t, "replaced", "/manifests/1.0.0", true)
		registry.setTag(t, "replaced", "1.0.0", registry.index(t, "replaced", "0.9.0"))
		resume()
		harness.Fails(t, publisher.Exit(t), "exit status 1")
		harness.Contains(t, publisher.Output.String(), "the registry has kept theirs")
	})
}

const indexMediaType = "application/vnd.oci.image.index.v1+json"

// index returns the document that a tag names, in a registry that has no password.
func (r ociRegistry) index(t *testing.T, repository, tag string) string {
	t.Helper()
	return r.request(t, http.MethodGet, repository+"/manifests/"+tag, "")
}

func (r ociRegistry) setTag(t *testing.T, repository, tag, index string) {
	t.Helper()
	r.request(t, http.MethodPut, repository+"/manifests/"+tag, index)
}

func (r ociRegistry) request(t *testing.T, method, path, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+r.host+"/v2/"+path, strings.NewReader(body))
	harness.Must(t, err)
	request.Header, request.Close = http.Header{"Accept": {indexMediaType}, "Content-Type": {indexMediaType}}, true
	response, err := http.DefaultClient.Do(request)
	harness.Must(t, err)
	answer, err := io.ReadAll(response.Body)
	harness.Must(t, errors.Join(err, response.Body.Close()))
	if response.StatusCode >= 300 {
		t.Fatalf("%s %s: %s\n%s", method, path, response.Status, answer)
	}
	return string(answer)
}
