//go:build unix

package publish

import (
	"debug/buildinfo"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	goMod = "module example.com/store\n\ngo 1.26\n"
	// emptyMain imports nothing, so a build for another platform compiles only Go's runtime.
	emptyMain = "package main\n\nfunc main() {}\n"
)

func TestGoPackageIsBuiltReproducibly(t *testing.T) {
	t.Setenv("CGO_ENABLED", "")
	t.Setenv("GOFLAGS", "-tags=release")
	// A program that an earlier go build left beside the source must not be published in its place.
	source := files{"go.mod": goMod, "main.go": emptyMain, "acme-store*": shellScript}
	first, second := newRequest(t, source, "windows_amd64", thisPlatform), newRequest(t, source, thisPlatform, "windows_amd64", thisPlatform)
	result := mustPublish(t, first)
	mustPublish(t, second)
	if !maps.Equal(readFS(t, os.DirFS(first.To)), readFS(t, os.DirFS(second.To))) {
		t.Error("one source in two directories gave two different releases")
	}
	for i, program := range []string{"acme-store_v1.0.0*", "acme-store_v1.0.0.exe*"} {
		got := readArchive(t, result, i)
		if len(got) != 1 || got[program] == "" {
			t.Fatalf("%s has %v, want only %s", result.Archives[i].Name, slices.Collect(maps.Keys(got)), program)
		}
		info, err := buildinfo.Read(strings.NewReader(got[program]))
		must(t, err)
		goos, goarch, _ := strings.Cut(result.Archives[i].Platform, "_")
		for _, setting := range []string{"GOOS=" + goos, "GOARCH=" + goarch, "CGO_ENABLED=0", "-trimpath=true", "-tags=release"} {
			if !strings.Contains(info.String(), "\t"+setting+"\n") {
				t.Errorf("%s was not built with %s:\n%s", program, setting, info)
			}
		}
	}
}

func TestGoPackageDefaultPlatforms(t *testing.T) {
	parts, err := planBuilds(t.Context(), newRequest(t, files{"go.mod": goMod, "main.go": emptyMain}))
	must(t, err)
	var got []string
	for _, p := range parts {
		got = append(got, p.platform)
	}
	if want := strings.Fields("darwin_amd64 darwin_arm64 linux_amd64 linux_arm64 windows_amd64"); !slices.Equal(got, want) {
		t.Errorf("the platforms are %v, want %v", got, want)
	}
}

func TestFilesArePackedReproducibly(t *testing.T) {
	want := files{
		"acme-store*": shellScript, ".hidden": "", "node_modules/tool/cli.js*": "#!/usr/bin/env node\n", "node_modules/tool/Main.class": "\xca\xfe\xba\xbe\x00\x00\x00\x3d",
		"node_modules/.bin/tool@": "../tool/cli.js", "node_modules/alias@": "tool",
	}
	first, second := newRequest(t, want), newRequest(t, want)
	// None of these may reach an archive.
	must(t, os.Chmod(filepath.Join(second.Path, "acme-store"), 0o700))
	must(t, os.Chmod(filepath.Join(second.Path, ".hidden"), 0o666))
	must(t, os.Chtimes(filepath.Join(second.Path, "acme-store"), time.Time{}, time.Now().Add(-48*time.Hour)))
	must(t, os.CopyFS(filepath.Join(second.Path, ".git"), os.DirFS(files{"HEAD": "main"}.write(t))))
	second.Path = filepath.Join(files{"link@": second.Path}.write(t), "link")

	result := mustPublish(t, first)
	mustPublish(t, second)
	if !maps.Equal(readFS(t, os.DirFS(first.To)), readFS(t, os.DirFS(second.To))) {
		t.Error("the same files, with other dates and permissions, gave a different release")
	}
	if got, want := platformsOf(result), "darwin_amd64 darwin_arm64 linux_amd64 linux_arm64"; got != want {
		t.Errorf("a script was published for %s, want %s", got, want)
	}
	for i, a := range result.Archives {
		if got := readArchive(t, result, i); !maps.Equal(got, want) {
			t.Errorf("%s has %q, want %q", a.Name, got, want)
		}
	}
}

func TestEachPlatformCanHaveItsOwnFiles(t *testing.T) {
	source := files{"linux_amd64/acme-store*": "\x7fELF", "darwin_arm64/acme-store_v1*": "\xcf\xfa\xed\xfe", "windows_amd64/acme-store.exe": "MZ", ".DS_Store": ""}
	result := mustPublish(t, newRequest(t, source))
	if got, want := platformsOf(result), "darwin_arm64 linux_amd64 windows_amd64"; got != want {
		t.Fatalf("published for %s, want %s", got, want)
	}
	for i, want := range []files{{"acme-store_v1*": "\xcf\xfa\xed\xfe"}, {"acme-store*": "\x7fELF"}, {"acme-store.exe": "MZ"}} {
		if got := readArchive(t, result, i); !maps.Equal(got, want) {
			t.Errorf("%s has %q, want %q", result.Archives[i].Name, got, want)
		}
	}
	if got := platformsOf(mustPublish(t, newRequest(t, source, "linux_amd64"))); got != "linux_amd64" {
		t.Errorf("asked for linux_amd64, and published for %s", got)
	}
}

func TestRefusalsWriteNothing(t *testing.T) {
	script := files{"acme-store*": shellScript}
	with := func(name, content string) files { return files{"acme-store*": shellScript, name: content} }
	for want, test := range map[string]struct {
		source   files
		platform string
		change   func(r *Request)
		// failure is set where the request itself is sound.
		failure bool
	}{
		"name the plugin's program acme-store,":     {source: files{"store*": shellScript, "acme-storefront*": shellScript, "acme-store_x/y*": shellScript}},
		"name the plugin's program acme-store.exe,": {source: script, platform: "windows_amd64"},
		"darwin_amd64 cannot have both":             {source: files{"acme-store*": shellScript, "lib/Util.js": "", "lib/util.js": ""}},
		"run chmod +x":                              {source: files{"acme-store": shellScript}},
		"a script must start with":                  {source: files{"acme-store.js*": "console.log(1)"}},
		"does not lead to a file":                   {source: files{"acme-store@": "gone"}},
		"does not run on darwin_arm64":              {source: files{"acme-store*": "\x7fELF"}, platform: "darwin_arm64"},
		"addon.node is machine code":                {source: with("lib/addon.node", "\x7fELF")},
		"has no directory for linux_arm64":          {source: files{"linux_amd64/acme-store*": shellScript}, platform: "linux_arm64"},
		`"linux/amd64" is not a platform`:           {source: script, platform: "linux/amd64"},
		`"macos_arm64" is not a platform`:           {source: script, platform: "macos_arm64"},
		"cannot start the name of a file":           {source: script, change: func(r *Request) { r.Prefix = "../acme-" }},
		"no such file or directory; give":           {source: script, change: func(r *Request) { r.Path += "/typo" }},
		"acme-store is not a directory":             {source: script, change: func(r *Request) { r.Path += "/acme-store" }},
		"would hold the earlier ones":               {source: script, change: func(r *Request) { r.To = r.Path + "/site" }},
		"--to is empty":                             {source: script, change: func(r *Request) { r.To = "" }},
		"publish to a directory and copy":           {source: script, change: func(r *Request) { r.To = "https://127.0.0.1/plugins" }},
		"with no tag":                               {source: script, change: func(r *Request) { r.To = "oci://127.0.0.1/acme/store:1.0.0" }},
		"package store, which is not a":             {source: files{"go.mod": goMod, "store.go": "package store\n"}},
		"undefined: missing":                        {source: files{"go.mod": goMod, "main.go": "package main\n\nfunc main() { missing() }\n"}, platform: thisPlatform, failure: true},
		"cannot be built for darwin_amd64":          {source: files{"go.mod": goMod, "main_linux.go": emptyMain}, failure: true},
		"replace it with a copy":                    {source: with("runtime@", "../runtime")},
		"leads to nothing in the archive":           {source: with("broken@", "gone"), failure: true},
		"is not a file, a directory or a link": {source: script, failure: true, change: func(r *Request) {
			must(t, unix.Mkfifo(filepath.Join(r.Path, "pipe"), 0o600))
		}},
	} {
		if runtime.GOOS == "darwin" && strings.Contains(want, "cannot have both") {
			continue // The source cannot have both either.
		}
		r := newRequest(t, test.source, strings.Fields(test.platform)...)
		to := r.To
		if test.change != nil {
			test.change(r)
		}
		_, err := r.Publish(t.Context())
		wantError(t, err, want)
		if _, isInvalid := errors.AsType[InvalidError](err); isInvalid == test.failure {
			t.Errorf("%v: blamed on the request: %t, want %t", err, isInvalid, !test.failure)
		}
		if left, _ := os.ReadDir(to); len(left) > 0 {
			t.Errorf("%v: the refusal left %v", err, left)
		}
	}
}
