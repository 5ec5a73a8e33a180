//go:build unix

package publish

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// Like Quay, this registry makes a repository when it grants a push, and answers 401 about one that is not there.
func TestTheFirstPushToARepository(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	var mu sync.Mutex
	exists, stored := false, map[string][]byte{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		body, err := io.ReadAll(r.Body)
		must(t, err)
		scope := "repository:acme/store:pull"
		if r.Method != http.MethodHead {
			scope += ",push"
		}
		switch {
		case r.URL.Path == "/token":
			exists = exists || strings.Contains(r.FormValue("scope"), "push")
			_, _ = fmt.Fprintf(w, `{"token": %q}`, r.FormValue("scope")) // The client reports a broken reply.
		case !exists || !strings.Contains(r.Header.Get("Authorization"), scope):
			w.Header().Set("Www-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",service="test",scope=%q`, r.Host, scope))
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method == http.MethodPost:
			w.Header().Set("Location", "/v2/acme/store/blobs/uploads/1")
			w.WriteHeader(http.StatusAccepted)
		case r.Method == http.MethodPut:
			stored[r.URL.Path] = body
			w.WriteHeader(http.StatusCreated)
		case stored[r.URL.Path] == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set("Content-Type", "application/vnd.oci.image.index.v1+json")
			w.Header().Set("Content-Length", fmt.Sprint(len(stored[r.URL.Path])))
			w.Header().Set("Docker-Content-Digest", fmt.Sprintf("sha256:%x", sha256.Sum256(stored[r.URL.Path])))
		}
	}))
	defer server.Close()
	r := newRequest(t, files{"acme-store*": shellScript}, "linux_amd64")
	r.To = "oci://" + server.Listener.Addr().String() + "/acme/store"
	mustPublish(t, r)
	_, err := r.Publish(t.Context())
	wantError(t, err, "already released")
}
