package install_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goplugin/goplugin/internal/release"
)

const (
	mirrorURL = "https://mirror.example.com/plugins"
	ociURL    = "oci://oci.example.com/${namespace}/${type}"
)

// server offers one mirror's files as a registry, a network mirror and an OCI registry, each under its
// own host's name. It listens on loopback, and its transport dials that address whatever the name.
type server struct {
	*mirror
	transport *http.Transport

	mu sync.Mutex
	// requests has each request's host and path, and its Authorization if it has one.
	requests []string
	// intercept may answer a request in the server's place.
	intercept func(http.ResponseWriter, *http.Request) bool
	// blobs maps a digest to a manifest's JSON, or to an archive's path.
	blobs map[string]string
	sizes map[string]int
}

func newServer(t *testing.T) *server {
	s := &server{mirror: newMirror(t), blobs: map[string]string{}, sizes: map[string]int{}}
	files := http.FileServer(http.Dir(s.dir))
	mux := http.NewServeMux()
	mux.Handle("mirror.example.com/plugins/", http.StripPrefix("/plugins", files))
	mux.Handle("cdn.example.com/", files)
	mux.HandleFunc("example.com/.well-known/terraform.json", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, "application/json; charset=utf-8", object{"providers.v1": "/v1/", "login.v1": object{}})
	})
	mux.HandleFunc("/v1/acme/{type}/versions", s.registryVersions)
	mux.HandleFunc("/v1/acme/{type}/{version}/download/{os}/{arch}", s.registryPackage)
	mux.HandleFunc("oci.example.com/v2/acme/{type}/tags/list", s.tags)
	mux.HandleFunc("oci.example.com/v2/acme/{type}/{kind}/{reference}", s.content)
	listener := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, strings.TrimSpace(r.Host+r.URL.Path+" "+r.Header.Get("Authorization")))
		intercept := s.intercept
		s.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(listener.Close)
	s.transport = listener.Client().Transport.(*http.Transport)
	s.transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listener.Listener.Addr().String())
	}
	return s
}

func (s *server) project(from string) *project {
	p := newProject(s.t, from)
	p.Offline, p.Transport = false, s.transport
	return p
}

func (s *server) on(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// seen returns the requests since it was last called.
func (s *server) seen() (requests []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests, s.requests = s.requests, nil
	return requests
}

// eachSource runs a test against each kind of source.
func eachSource(t *testing.T, test func(t *testing.T, s *server, p *project)) {
	for name, from := range map[string]string{"registry": "", "mirror": mirrorURL, "oci": ociURL, "directory": "."} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newServer(t)
			p := s.project(from)
			if name == "directory" {
				p.From = s.dir
			}
			test(t, s, p)
		})
	}
}

type object = map[string]any

func reply(w http.ResponseWriter, mediaType string, value any) {
	w.Header().Set("Content-Type", mediaType)
	_ = json.NewEncoder(w).Encode(value) // The client may have gone.
}

func addressOf(r *http.Request) string { return "example.com/acme/" + r.PathValue("type") }

func (s *server) versions(r *http.Request) []string {
	var index release.MirrorIndex
	s.readJSON(addressOf(r), release.IndexFile, &index)
	return slices.Sorted(maps.Keys(index.Versions))
}

func (s *server) registryVersions(w http.ResponseWriter, r *http.Request) {
	var versions []object
	for _, version := range s.versions(r) {
		versions = append(versions, object{"version": version, "platforms": []object{{"os": "linux", "arch": "amd64"}, {"os": "darwin", "arch": "arm64"}}})
	}
	if versions == nil {
		http.NotFound(w, r)
		return
	}
	reply(w, "application/json", object{"versions": versions})
}

func (s *server) registryPackage(w http.ResponseWriter, r *http.Request) {
	address, name := addressOf(r), nameOf(addressOf(r), r.PathValue("version"))
	var listed release.MirrorVersion
	s.readJSON(address, name.Version+".json", &listed)
	archive, ok := listed.Archives[r.PathValue("os")+"_"+r.PathValue("arch")]
	if !ok {
		http.NotFound(w, r)
		return
	}
	var keys []object
	if key, err := os.ReadFile(s.path(address, name.Key())); err == nil {
		keys = append(keys, object{"ascii_armor": string(key)})
	}
	link := func(file string) string {
		return "https://cdn.example.com/" + address + "/" + file + "?signature=secret-link"
	}
	reply(w, "application/json", object{
		"os": r.PathValue("os"), "arch": r.PathValue("arch"), "filename": archive.URL, "shasum": strings.TrimPrefix(archive.Hashes[1], "zh:"),
		"download_url": link(archive.URL), "shasums_url": link(name.Sums()), "shasums_signature_url": link(name.Signature()),
		"signing_keys": object{"gpg_public_keys": keys},
	})
}

// tags gives one tag to a page.
func (s *server) tags(w http.ResponseWriter, r *http.Request) {
	if len(s.versions(r)) == 0 {
		http.NotFound(w, r)
		return
	}
	tags := []string{"latest"}
	for _, version := range s.versions(r) {
		tags = append(tags, release.Tag(version))
	}
	tags = tags[slices.Index(tags, r.FormValue("last"))+1:]
	if len(tags) > 1 {
		w.Header().Set("Link", fmt.Sprintf(`<%s?last=%s>; rel="next"`, r.URL.Path, tags[0]))
	}
	reply(w, "application/json", object{"tags": tags[:1]})
}

const (
	indexType    = "application/vnd.oci.image.index.v1+json"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
)

func (s *server) content(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reference, mediaType := r.PathValue("reference"), manifestType
	if version, ok := release.VersionOfTag(reference); ok {
		reference, mediaType = s.ociIndex(addressOf(r), version), indexType
	}
	switch blob := s.blobs[reference]; {
	case blob == "":
		http.NotFound(w, r)
	case r.PathValue("kind") == "blobs":
		http.Redirect(w, r, "https://cdn.example.com/"+blob+"?signature=secret-link", http.StatusTemporaryRedirect)
	default:
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
		w.Header().Set("Docker-Content-Digest", reference)
		_, _ = w.Write([]byte(blob)) // The client may have gone.
	}
}

// ociIndex stores a version's manifests, and returns the digest of their index.
func (s *server) ociIndex(address, version string) string {
	keep := func(manifest object) (digest string, size int) {
		data, _ := json.Marshal(manifest) // It has only strings and numbers.
		digest = fmt.Sprintf("sha256:%x", sha256.Sum256(data))
		s.blobs[digest] = string(data)
		return digest, len(data)
	}
	var listed release.MirrorVersion
	if !s.readJSON(address, version+".json", &listed) {
		return ""
	}
	manifests := []object{{"mediaType": manifestType, "artifactType": "application/spdx+json"}}
	for platform, archive := range listed.Archives {
		layer := "sha256:" + strings.TrimPrefix(archive.Hashes[1], "zh:")
		s.blobs[layer] = address + "/" + archive.URL
		// The size is that of the archive when the registry first saw it, since a test may then change the file.
		if content, err := os.ReadFile(s.path(address, archive.URL)); err == nil && s.sizes[layer] == 0 {
			s.sizes[layer] = len(content)
		}
		digest, size := keep(object{"artifactType": release.TargetType, "layers": []object{{"mediaType": release.ArchiveType, "digest": layer, "size": s.sizes[layer]}}})
		goos, goarch, _ := strings.Cut(platform, "_")
		manifests = append(manifests, object{
			"mediaType": manifestType, "artifactType": release.TargetType, "digest": digest, "size": size,
			"platform": object{"os": goos, "architecture": goarch}, "annotations": object{release.HashAnnotation: archive.Hashes[0]},
		})
	}
	name, annotations := nameOf(address, version), object{}
	for annotation, file := range map[string]string{release.SumsAnnotation: name.Sums(), release.KeyAnnotation: name.Key()} {
		if data, err := os.ReadFile(s.path(address, file)); err == nil {
			annotations[annotation] = string(data)
		}
	}
	if data, err := os.ReadFile(s.path(address, name.Signature())); err == nil {
		annotations[release.SignatureAnnotation] = base64.StdEncoding.EncodeToString(data)
	}
	digest, _ := keep(object{"artifactType": release.IndexType, "manifests": manifests, "annotations": annotations})
	return digest
}
