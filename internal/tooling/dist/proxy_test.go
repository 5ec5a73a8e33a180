//go:build unix

package main

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// useProxy returns a shell that has an empty module cache, and has run the manual's commands for a proxy.
func useProxy(t *testing.T, dist, commands string) *shell {
	t.Helper()
	// Other modules come from the user's own cache if they can.
	own := strings.Fields(testtool.Run(t, "", "go", "env", "GOMODCACHE", "GOPROXY"))
	sh := newShell(t, t.TempDir(), "DIST="+dist, "GOPROXY=file://"+own[0]+"/cache/download,"+own[len(own)-1], "GONOPROXY=none",
		// The checksum database is an empty directory, and the patterns exempt the modules that do not start with
		// github.com/see. So goplugin is refused unless the manual's commands exempt it too.
		"GOSUMDB=sum.golang.org file://"+t.TempDir(), "GONOSUMDB=[^g]*,g[^i]*,github.com/[^s]*,github.com/s[^e]*,github.com/se[^e]*",
		// With the flags of a release, what dist has compiled is not compiled again.
		"GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0")
	sh.env = append(sh.env, strings.Fields(sh.run(commands+`env | grep -E '^GO(PROXY|NOSUMDB)='`))...)
	return sh
}

// testSDK publishes an SDK that requires goplugin, and runs a program that requires only the SDK.
func testSDK(t *testing.T, sh *shell, require string) {
	t.Helper()
	sdk, proxy := module.Version{Path: "example.com/sdk", Version: "v1.0.0"}, t.TempDir()
	write(t, filepath.Join(sh.dir, "sdk.go"), read(t, "testdata/sdk.go"))
	sh.run("go mod init " + sdk.Path + "\n" + require + "go mod tidy")
	var zip bytes.Buffer
	must(t, modzip.CreateFromDir(&zip, sdk, sh.dir))
	must(t, (&release{root: sh.dir, out: proxy, module: sdk}).addToProxy(zip.Bytes()))
	sdkMod := read(t, filepath.Join(sh.dir, "go.mod"))

	sh.dir = t.TempDir()
	write(t, filepath.Join(sh.dir, "main.go"), "package main\n\nimport \"example.com/sdk\"\n\nfunc main() { sdk.Main() }\n")
	if got := sh.run(`export GOPROXY="file://` + proxy + `/proxy,$GOPROXY"; go mod init example.com/app; go mod tidy; go run .`); got != "Hello, Ada!\n" {
		t.Errorf("the SDK's user printed %q, want its plugin's greeting", got)
	}
	for _, mod := range []string{sdkMod, read(t, filepath.Join(sh.dir, "go.mod"))} {
		if strings.Contains(mod, "replace") || !strings.Contains(mod, modulePath+" "+version) {
			t.Errorf("want goplugin %s and no replace line in:\n%s", version, mod)
		}
	}
}

func TestProxyKeepsEarlierVersions(t *testing.T) {
	const pseudo = "v0.0.0-20260102030405-0123456789ab"
	r := &release{root: t.TempDir(), out: t.TempDir()}
	write(t, filepath.Join(r.root, "go.mod"), "module example.com/Acme\n")
	sh := newShell(t, t.TempDir(), "GOPROXY=file://"+filepath.Join(r.out, proxyName), "GONOPROXY=none", "GOSUMDB=off", "GOFLAGS=-modcacherw", "GOMODCACHE="+t.TempDir())
	for _, step := range []struct{ added, latest, listed string }{
		{pseudo, pseudo, "[]"},
		{"v0.10.0", "v0.10.0", "[v0.10.0]"},
		{"v0.9.0", "v0.10.0", "[v0.9.0 v0.10.0]"},
		{"v0.10.0", "v0.10.0", "[v0.9.0 v0.10.0]"},
		{"v0.11.0" + dirtySuffix, "v0.10.0", "[v0.9.0 v0.10.0]"},
	} {
		r.module = module.Version{Path: "example.com/Acme", Version: step.added}
		must(t, r.addToProxy(nil))
		got := sh.run("go list -m -versions -f '{{.Version}} {{.Versions}}' example.com/Acme@latest; go list -m -f '{{.Version}}' example.com/Acme@" + pseudo)
		if want := step.latest + " " + step.listed + "\n" + pseudo + "\n"; got != want {
			t.Errorf("after adding %s, the go command finds %q, want %q", step.added, got, want)
		}
	}
}
