//go:build unix

package publish

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goplugin/goplugin/internal/release"
)

// listed returns the versions in a directory's index, after following every reference from it as an installer would.
func listed(t *testing.T, r *Request) []string {
	t.Helper()
	dir := readFS(t, os.DirFS(newDirectory(r).path))
	var index release.MirrorIndex
	must(t, json.Unmarshal([]byte(dir["index.json"]), &index))
	for version := range index.Versions {
		var document release.MirrorVersion
		must(t, json.Unmarshal([]byte(dir[version+".json"]), &document))
		sums, err := release.ParseSums([]byte(dir["acme-store_"+version+"_SHA256SUMS"]))
		must(t, err)
		if len(sums) == 0 || len(sums) != len(document.Archives) {
			t.Errorf("%s has %d sums and %d archives", version, len(sums), len(document.Archives))
		}
		for _, archive := range document.Archives {
			name, err := url.QueryUnescape(archive.URL)
			must(t, err)
			if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(dir[name]))); sum != sums[name] || !slices.Contains(archive.Hashes, "zh:"+sum) {
				t.Errorf("%s has the sum %s, and is listed with %s and %v", name, sum, sums[name], archive.Hashes)
			}
		}
	}
	return slices.Sorted(maps.Keys(index.Versions))
}

// another is a request to the same directory.
func another(t *testing.T, r *Request, version, script string) *Request {
	t.Helper()
	next := *r
	next.Version, next.Path = version, files{"acme-store*": script}.write(t)
	return &next
}

func TestReleaseIsNeverOverwritten(t *testing.T) {
	r := newRequest(t, files{"acme-store*": shellScript})
	location := mustPublish(t, r).Location
	mustPublish(t, another(t, r, "1.0.0+b2", shellScript))
	before := readFS(t, os.DirFS(r.To))
	changed, otherPlatform := another(t, r, "1.0.0", shellScript+"echo more\n"), another(t, r, "1.0.0", shellScript)
	otherPlatform.Platforms = []string{"freebsd_amd64"}
	for _, again := range []*Request{r, changed, otherPlatform} {
		_, err := again.Publish(t.Context())
		wantError(t, err, "example.com/acme/store 1.0.0 is already released")
	}
	if !maps.Equal(before, readFS(t, os.DirFS(r.To))) {
		t.Error("a refused release changed the directory")
	}
	if got, want := listed(t, r), []string{"1.0.0", "1.0.0+b2"}; !slices.Equal(got, want) {
		t.Errorf("the index lists %v, want %v", got, want)
	}

	// Bare archives are a release too, since a host can install from them.
	for name := range readFS(t, os.DirFS(location)) {
		if !strings.HasSuffix(name, ".zip") {
			must(t, os.Remove(filepath.Join(location, name)))
		}
	}
	for _, again := range []*Request{changed, otherPlatform} {
		_, err := again.Publish(t.Context())
		wantError(t, err, ".zip is from another release of 1.0.0")
	}
}

func TestIndexOfAnotherTool(t *testing.T) {
	r := newRequest(t, files{"acme-store*": shellScript})
	const path = "example.com/acme/store/index.json"
	r.To = files{path: `{"versions": {"0.9.0": {"note": 1}}, "mirror": true}`}.write(t)
	mustPublish(t, r)
	if got, want := strings.Join(strings.Fields(readFS(t, os.DirFS(r.To))[path]), ""), `{"mirror":true,"versions":{"0.9.0":{"note":1},"1.0.0":{}}}`; got != want {
		t.Errorf("the index is %s, want %s", got, want)
	}
	for _, damaged := range []string{"", "null", "{}", `{"versions": []}`, `{"versions": null}`} {
		r.To = files{path: damaged}.write(t)
		_, err := r.Publish(t.Context())
		wantError(t, err, "index.json is damaged")
		if got := readFS(t, os.DirFS(r.To)); !maps.Equal(got, files{path: damaged}) {
			t.Errorf("with the index %q, the directory became %q", damaged, got)
		}
	}
}

func TestFirstIndexListsBareArchives(t *testing.T) {
	r := newRequest(t, files{"acme-store*": shellScript}, "darwin_arm64", "linux_amd64")
	location := mustPublish(t, r).Location
	mustPublish(t, another(t, r, "1.1.0", shellScript))
	want := readFS(t, os.DirFS(location))["1.0.0.json"]
	// This leaves all the archives of 1.0.0, and only some of 1.1.0.
	for _, name := range []string{"index.json", "1.0.0.json", "1.1.0.json", "acme-store_1.1.0_linux_amd64.zip"} {
		must(t, os.Remove(filepath.Join(location, name)))
	}
	mustPublish(t, another(t, r, "1.2.0", shellScript))
	if got, want := listed(t, r), []string{"1.0.0", "1.2.0"}; !slices.Equal(got, want) {
		t.Errorf("the index lists %v, want %v", got, want)
	}
	if got := readFS(t, os.DirFS(location))["1.0.0.json"]; got != want {
		t.Errorf("1.0.0.json is %s, want it as it was published: %s", got, want)
	}
}

// The renames are the only steps that a reader can see, so stopping before each one covers a kill at any moment.
func TestStoppedAtEachStep(t *testing.T) {
	signer := newTestSigner(t)
	const steps = 7 // The key, the signature, the sums, two archives, the version's JSON and the index.
	for stop := range steps {
		old := newRequest(t, files{"acme-store*": shellScript}, "darwin_arm64", "linux_amd64")
		old.Signer = signer
		mustPublish(t, old)
		r := another(t, old, "1.1.0", shellScript)

		d, renames, killed := newDirectory(r), 0, errors.New("killed")
		d.rename = func(from, to string) error {
			if renames++; renames > stop {
				return killed
			}
			return os.Rename(from, to)
		}
		parts, err := r.plan(t.Context(), d)
		must(t, err)
		b, err := r.pack(t.Context(), parts, nil, t.TempDir())
		must(t, err)
		if err := d.store(t.Context(), b); !errors.Is(err, killed) {
			t.Fatalf("stopping after %d renames gave %v", stop, err)
		}
		if got := listed(t, r); !slices.Equal(got, []string{"1.0.0"}) {
			t.Errorf("after %d renames, the index lists %v, want only 1.0.0", stop, got)
		}
		before := readFS(t, os.DirFS(r.To))
		if stop > 1 {
			_, err := another(t, r, "1.1.0", shellScript+"echo more\n").Publish(t.Context())
			wantError(t, err, "is from another release of 1.1.0")
		}

		// A real kill would also leave the files that were yet to be renamed.
		must(t, os.CopyFS(filepath.Join(d.path, stagingName), os.DirFS(files{"index.json": "{"}.write(t))))
		mustPublish(t, r)
		if got := listed(t, r); !slices.Equal(got, []string{"1.0.0", "1.1.0"}) {
			t.Errorf("after %d renames and a second run, the index lists %v, want both versions", stop, got)
		}
		after := readFS(t, os.DirFS(r.To))
		for name, content := range before {
			if after[name] != content && filepath.Base(name) != "index.json" {
				t.Errorf("after %d renames, the second run replaced %s", stop, name)
			}
		}
		if want := 2*steps - 1; len(after) != want {
			t.Errorf("after %d renames and a second run, the files are %v, want %d", stop, slices.Sorted(maps.Keys(after)), want)
		}
	}
}

func TestPublishersAtOnce(t *testing.T) {
	r := newRequest(t, nil, "linux_amd64")
	versions := strings.Fields("1.0.0 1.1.0 1.2.0 1.3.0")
	var (
		group sync.WaitGroup
		mu    sync.Mutex
		won   = map[string][]*Result{}
	)
	for i := range 3 * len(versions) {
		rival := another(t, r, versions[i%len(versions)], fmt.Sprintln(shellScript, "exit", i))
		group.Go(func() {
			result, err := rival.Publish(t.Context())
			if err != nil {
				wantError(t, err, "is already released")
				return
			}
			mu.Lock()
			defer mu.Unlock()
			won[rival.Version] = append(won[rival.Version], result)
		})
	}
	group.Wait()
	if got := listed(t, r); !slices.Equal(got, versions) {
		t.Errorf("the index lists %v, want %v", got, versions)
	}
	for version, results := range won {
		sums := readFS(t, os.DirFS(results[0].Location))["acme-store_"+version+"_SHA256SUMS"]
		if len(results) != 1 || !strings.HasPrefix(sums, results[0].Archives[0].SHA256) {
			t.Errorf("%d publishers of %s succeeded, want only the one whose sum is in %q", len(results), version, sums)
		}
	}
}
