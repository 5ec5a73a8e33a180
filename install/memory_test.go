package install_test

import (
	"archive/zip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin/internal/release"
)

func TestMemoryDoesNotGrowWithTheArchive(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 2 GiB")
	}
	const size = 1 << 30
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/" + store + "/index.json":
			reply(w, "application/json", release.MirrorIndex{Versions: map[string]struct{}{"1.0.0": {}}})
		case "/" + store + "/1.0.0.json":
			reply(w, "application/json", release.MirrorVersion{Archives: map[string]release.MirrorArchive{linux: {URL: "/large.zip"}}})
		case "/large.zip":
			if err := writeUncompressed(w, size); err != nil {
				t.Error(err)
			}
		default:
			http.NotFound(w, r)
		}
	}))
	defer listener.Close()
	p := newProject(t, listener.URL)
	p.Offline = false

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	info, err := os.Stat(p.install("installed 1.0.0", store)[0].Path)
	runtime.ReadMemStats(&after)
	must(t, err)
	equal(t, "the program's size", info.Size(), size)
	// All that was ever allocated, by the server too, bounds what was held at once.
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 32<<20 {
		t.Errorf("installing 1 GiB allocated %d MiB, want at most 32", allocated>>20)
	}
}

// writeUncompressed makes an archive as it goes, so that the test needs no copy of its own.
func writeUncompressed(to io.Writer, size int) error {
	archive := zip.NewWriter(to)
	file, err := archive.CreateHeader(&zip.FileHeader{Name: "acme-store", Method: zip.Store})
	for zeros := make([]byte, 1<<20); size > 0 && err == nil; size -= len(zeros) {
		_, err = file.Write(zeros)
	}
	return errors.Join(err, archive.Close())
}
