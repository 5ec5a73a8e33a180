//go:build unix

package main

import (
	"archive/zip"
	"bytes"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/goplugin/goplugin/internal/cli/scaffold"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

const (
	modulePath = "github.com/goplugin/goplugin"
	version    = "v0.99.0"
)

// TestInstall follows docs/reference/setup.md and then docs/tutorial.md, by running their own commands.
// The module is either replaced by a directory or fetched into a temporary cache, so its code never enters the user's module cache.
func TestInstall(t *testing.T) {
	if testing.Short() {
		t.Skip("builds both commands twice, and buf")
	}
	testtool.Require(t, "make")
	repo, out := snapshot(t), t.TempDir()
	testtool.Buf(t) // Before the subtests, which would each build it.
	ways := readPage(t, "reference/setup.md")
	if got := len(ways); got != 7 {
		t.Fatalf("docs/reference/setup.md has %d blocks of commands; this test runs 5, and TestPackages runs 2", got)
	}

	// A run removes what the last one wrote, and nothing else.
	write(t, filepath.Join(out, checksumsName), "0  goplugin_old.zip\n0  notes.txt\n")
	write(t, filepath.Join(out, "goplugin_old.zip"), "")
	write(t, filepath.Join(out, "notes.txt"), "")
	testtool.Run(t, repo, "go", "run", "./internal/tooling/dist", "-out", out, "-packages=", "-targets", runtime.GOOS+"/"+runtime.GOARCH)
	platform, moduleZip := runtime.GOOS+"_"+runtime.GOARCH, "goplugin_"+version+"_module.zip"
	want := []string{checksumsName, "goplugin_" + version + "_" + platform + ".tar.gz", moduleZip, "notes.txt", proxyName}
	if got := strings.Fields(testtool.Run(t, out, "ls")); !slices.Equal(got, want) {
		t.Fatalf("dist wrote %v, want %v", got, want)
	}

	t.Run("from a proxy", func(t *testing.T) {
		_, err := modzip.CheckZip(module.Version{Path: modulePath, Version: version}, filepath.Join(out, moduleZip))
		must(t, err)
		sh := useProxy(t, out, ways[3].text)
		testSDK(t, sh, ways[4].text)
		testInitFromProxy(t, sh, repo)
	})
	t.Run("from a git URL", func(t *testing.T) {
		t.Parallel()
		sh := newShell(t, t.TempDir(), "URL=file://"+repo)
		sh.run(ways[0].text)
		followTutorial(t, sh)

		sh.dir = t.TempDir()
		sh.run("go mod init example.com/existing\n" + ways[2].text)

		sh.dir = t.TempDir()
		testInitInWorkspace(t, sh)
	})
	t.Run("from a release", func(t *testing.T) {
		t.Parallel()
		testtool.Require(t, "sha256sum")
		testtool.Require(t, "unzip")
		sh := newShell(t, out, "VERSION="+version, "PLATFORM="+platform)
		sh.run(ways[1].text)
		if got, want := sh.run("goplugin --version; protoc-gen-goplugin --version"), "goplugin "+version+"\nprotoc-gen-goplugin "+version+"\n"; got != want {
			t.Errorf("versions: %q, want %q", got, want)
		}
		followTutorial(t, sh)
	})
}

func testInitInWorkspace(t *testing.T, sh *shell) {
	t.Helper()
	got := sh.run(`unset GOWORK; go work init; mkdir hello; cd hello
		goplugin init --runtime "$RUNTIME" example.com/hello
		make run`)
	if !strings.Contains(got, "go.work does not list this module") || !strings.Contains(got, "\n  go work use .\n") || !strings.HasSuffix(got, "Hello, Ada!\n") {
		t.Errorf("under a go.work, want advice to run go work use, and then a greeting; got:\n%s", got)
	}
	// Once the module is listed, plain go commands work, and make no longer ignores the workspace.
	got = sh.run(`unset GOWORK; go work use .; go vet ./...
		printf 'workspace:\n\t@go env GOWORK\n' | make -f Makefile -f - workspace`)
	if !strings.HasSuffix(got, "/go.work\n") {
		t.Errorf("after go work use, make's GOWORK is %q, want the workspace", got)
	}
}

// testInitFromProxy checks that init needs no --runtime when a proxy has the module.
func testInitFromProxy(t *testing.T, sh *shell, repo string) {
	t.Helper()
	for _, entry := range sh.env {
		key, value, _ := strings.Cut(entry, "=")
		t.Setenv(key, value)
	}
	project := scaffold.Project{Dir: t.TempDir(), Module: "example.com/hello", Version: version}
	write(t, filepath.Join(project.Dir, "README.md"), "mine")
	_, err := project.Write(t.Context())
	must(t, err)
	mod, err := modfile.Parse("go.mod", []byte(read(t, filepath.Join(project.Dir, "go.mod"))), nil)
	must(t, err)
	if got := mod.Require[0].Mod.String(); got != modulePath+"@"+version || len(mod.Replace) > 0 {
		t.Errorf("go.mod requires %s, and has %d replacements, want the release and none", got, len(mod.Replace))
	}
	if got := read(t, filepath.Join(project.Dir, "README.md")); got != "mine" {
		t.Errorf("README.md was overwritten with %q", got)
	}
	buf := strings.TrimSpace(testtool.Run(t, repo, "awk", `$1 == "github.com/bufbuild/buf" { print $2 }`, "tools/buf/go.mod"))
	if got := read(t, filepath.Join(project.Dir, "generate.go")); !strings.Contains(got, "/buf@"+buf+" generate") {
		t.Errorf("the project does not use buf %s, as tools/buf does:\n%s", buf, got)
	}
}

func TestWindowsArchive(t *testing.T) {
	path := filepath.Join(t.TempDir(), "goplugin.exe")
	write(t, path, "program")
	content, err := packZip([]member{{path, 0o755}}, time.Now())
	must(t, err)
	archive, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	must(t, err)
	if f := archive.File[0]; len(archive.File) != 1 || f.Name != "goplugin.exe" || f.UncompressedSize64 != uint64(len("program")) {
		t.Errorf("the archive starts with %+v, want only goplugin.exe, whole", f.FileHeader)
	}
}
