package real_test

import (
	"encoding/base64"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/tus/tusd/v2/pkg/filestore"
	"github.com/tus/tusd/v2/pkg/handler"
	"github.com/tus/tusd/v2/pkg/hooks"
	"golang.org/x/crypto/acme/autocert"

	"example.com/real/realplugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
)

func TestMain(m *testing.M) {
	goplugintest.Main(m, map[string]func(){
		"hooks": func() { realplugin.ServeHooks(nameCheck{}) },
		"files": func() { realplugin.ServeFiles(afero.NewMemMapFs()) },
		"cache": func() { realplugin.ServeCache(autocert.DirCache(os.Args[1])) },

		"stores": serveStores, "tree": serveTree, "listener": serveListener, "signer": serveSigner,
		"driver":   func() { realplugin.ServeDriver(new(table)) },
		"database": func() { realplugin.ServeDatabase(accounts{}) },
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failOnSilent(t *testing.T) goplugin.LaunchOption {
	return goplugin.WithCallErrorHandler(func(method string, err error) { t.Errorf("%s: %v", method, err) })
}

// nameCheck refuses programs, and answers other uploads with their file's name.
type nameCheck struct{}

func (nameCheck) Setup() error { return nil }

func (nameCheck) InvokeHook(req hooks.HookRequest) (res hooks.HookResponse, err error) {
	name := req.Event.Upload.MetaData["filename"]
	if res.RejectUpload = strings.HasSuffix(name, ".exe"); res.RejectUpload {
		res.HTTPResponse.StatusCode = http.StatusTeapot
	}
	res.HTTPResponse.Header = handler.HTTPHeader{"Seen": name + " " + req.Event.HTTPRequest.Header.Get("Upload-Length")}
	return res, nil
}

func TestTusd(t *testing.T) {
	remote, _ := goplugintest.Launch(t, realplugin.HooksSpec, goplugintest.Subprocess("hooks"))
	composer := handler.NewStoreComposer()
	filestore.New(t.TempDir()).UseIn(composer)
	tusd, err := hooks.NewHandlerWithHooks(&handler.Config{StoreComposer: composer}, remote, []hooks.HookType{hooks.HookPreCreate})
	check(t, err)
	for name, status := range map[string]int{"caf\xe9.txt": http.StatusCreated, "virus.exe": http.StatusTeapot} {
		req, recorder := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
		req.Header.Set("Tus-Resumable", "1.0.0")
		req.Header.Set("Upload-Length", "12")
		req.Header.Set("Upload-Metadata", "filename "+base64.StdEncoding.EncodeToString([]byte(name)))
		tusd.ServeHTTP(recorder, req)
		if seen := recorder.Header().Get("Seen"); recorder.Code != status || seen != name+" 12" {
			t.Errorf("the upload of %q got status %d, and the hook saw %q; want %d, and its name and length\n%s", name, recorder.Code, seen, status, recorder.Body)
		}
	}
}

func TestAfero(t *testing.T) {
	files, _ := goplugintest.Launch(t, realplugin.FilesSpec, goplugintest.Subprocess("files"), failOnSilent(t))
	content, modified := strings.Repeat("data", 200_000), time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC)
	check(t, files.MkdirAll("/a/b", 0o755))
	check(t, afero.WriteFile(files, "/a/b/\xff", []byte(content), 0o600))
	check(t, files.Chtimes("/a/b/\xff", modified, modified))

	got, err := afero.ReadFile(files, "/a/b/\xff")
	if err != nil || string(got) != content {
		t.Errorf("read %d bytes with the error %v, want the %d that were written", len(got), err, len(content))
	}
	infos, err := afero.ReadDir(files, "/a/b")
	if err != nil || len(infos) != 1 || !infos[0].ModTime().Equal(modified) || infos[0].Mode() != 0o600 {
		t.Errorf("the directory has %v, with the error %v; want one file with its time and mode", infos, err)
	}
	var walked []string
	check(t, afero.Walk(files, "/a", func(path string, _ fs.FileInfo, err error) error {
		walked = append(walked, path)
		return err
	}))
	if want := []string{"/a", "/a/b", "/a/b/\xff"}; !slices.Equal(walked, want) {
		t.Errorf("walked %q, want %q", walked, want)
	}
	if exists, err := afero.Exists(files, "/missing"); exists || err != nil {
		t.Errorf("for a missing file, Exists = %v, %v", exists, err)
	}
}

func TestAutocert(t *testing.T) {
	cache, _ := goplugintest.Launch(t, realplugin.CacheSpec, goplugintest.Subprocess("cache"), goplugin.WithArgs(t.TempDir()))
	check(t, cache.Put(t.Context(), "example.com", []byte("certificate")))
	if got, err := cache.Get(t.Context(), "example.com"); err != nil || string(got) != "certificate" {
		t.Errorf("Get = %q, %v; want what was put", got, err)
	}
	check(t, cache.Delete(t.Context(), "example.com"))
	// autocert's manager compares with ==.
	if _, err := cache.Get(t.Context(), "example.com"); err != autocert.ErrCacheMiss {
		t.Errorf("after Delete, the error is %#v, want ErrCacheMiss itself", err)
	}
}
