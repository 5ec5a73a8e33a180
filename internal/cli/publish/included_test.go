//go:build unix

package publish

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// fakeToken is assembled here, so that no scanner takes this file for a leak.
var fakeToken = "ghp_" + strings.Repeat("a", 36)

func goRequest(t *testing.T, include ...string) *Request {
	t.Helper()
	r := newRequest(t, files{
		"go.mod": goMod, "LICENSE": "licence", "goplugin.json": "{}", "cmd/store/main.go": emptyMain,
		"cmd/store/LICENSE": "another", "cmd/store/goplugin.json": `{"needs": {"network": true}}`,
		"cmd/store/data/a": "a", "cmd/store/data/.env": "", "cmd/store/data/public.key": "public",
	}, thisPlatform)
	r.Path, r.Include = filepath.Join(r.Path, "cmd", "store"), include
	return r
}

func TestGoPackageHasItsManifestAndIncludedFiles(t *testing.T) {
	got := readArchive(t, mustPublish(t, goRequest(t, "../../LICENSE", "data/", "data/public.key", "goplugin.json")), 0)
	want := strings.Fields("LICENSE acme-store_v1.0.0* data/a data/public.key goplugin.json")
	if names := slices.Sorted(maps.Keys(got)); !slices.Equal(names, want) {
		t.Errorf("the archive has %v, want %v", names, want)
	}
	if got["LICENSE"] != "licence" || !strings.Contains(got["goplugin.json"], `"network": true`) {
		t.Errorf("the licence is %q, and the manifest is %q", got["LICENSE"], got["goplugin.json"])
	}
}

func TestBadIncludesOfAGoPackage(t *testing.T) {
	for include, want := range map[string]string{
		"NOTICE":                "names no file",
		"data data/b":           "data/b names no file",
		"../../LICENSE LICENSE": "name each file once",
		"../../goplugin.json":   "the manifest must be in",
	} {
		_, err := goRequest(t, strings.Fields(include)...).Publish(t.Context())
		wantError(t, err, want)
	}
}

func TestOneManifestServesEveryPlatform(t *testing.T) {
	source := files{"goplugin.json": "{}", "linux_amd64/acme-store*": shellScript, "darwin_arm64/acme-store*": shellScript}
	result := mustPublish(t, newRequest(t, source))
	for i, a := range result.Archives {
		if readArchive(t, result, i)["goplugin.json"] != "{}\n" {
			t.Errorf("%s lacks the manifest", a.Name)
		}
	}
	source["linux_amd64/goplugin.json"] = "{}"
	_, err := newRequest(t, source).Publish(t.Context())
	wantError(t, err, "one for all platforms")
}

func TestASecretInTheManifestFailsTheRelease(t *testing.T) {
	source := files{"acme-store*": shellScript, "goplugin.json": `{"config": {"default": "` + fakeToken + `"}}`}
	r := newRequest(t, source)
	_, err := r.Publish(t.Context())
	wantError(t, err, "goplugin.json holds an access token")
	r.Include = []string{"goplugin.json"}
	mustPublish(t, r)
}
