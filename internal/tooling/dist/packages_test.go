//go:build unix

package main

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// TestPackages installs each runtime's package as docs/reference/setup.md says, and runs the example's greeter with it.
func TestPackages(t *testing.T) {
	if testing.Short() {
		t.Skip("builds both commands, and installs packages")
	}
	testtool.Require(t, "make")
	testtool.Require(t, "sha256sum")
	root, repo, ways := testtool.Root(t), snapshot(t), readPage(t, "reference/setup.md")
	protos := filepath.Join(root, "examples", "proto")

	t.Run("typescript", func(t *testing.T) {
		tsc := testtool.TSC(t)
		// A developer's checkout has its packages installed, and none of them may reach the module's zip.
		newShell(t, repo).run(`cp -R '` + root + `/sdk/typescript/node_modules/' sdk/typescript/node_modules`)
		sh := newShell(t, t.TempDir(), "DIST="+releaseWith(t, repo, "typescript", "goplugin-goplugin-0.99.0.tgz"))
		write(t, filepath.Join(sh.dir, "package.json"), `{"type": "module", "devDependencies": {"@types/node": "^20.19.0"}}`)
		write(t, filepath.Join(sh.dir, "tsconfig.json"), read(t, filepath.Join(root, "examples/typescript/tsconfig.json")))
		write(t, filepath.Join(sh.dir, "greeter.ts"), read(t, filepath.Join(root, "examples/typescript/greeter.ts")))
		sh.run(ways[5].text)
		testtool.Run(t, sh.dir, testtool.Buf(t), "generate", protos, "--template", fmt.Sprintf(`{"version": "v2", "plugins": [
			{"local": %q, "out": "gen", "opt": "target=ts,import_extension=js", "include_imports": true},
			{"local": %q, "out": "gen", "opt": "lang=typescript"}]}`, testtool.ProtocGenES(t), testtool.Generator(t)))
		sh.run(`'` + tsc + `' && chmod +x dist/greeter.js`) // This also checks the generated code against the package's types.
		wantGreeting(t, filepath.Join(sh.dir, "dist", "greeter.js"), "TypeScript")
	})
	t.Run("python", func(t *testing.T) {
		python := testtool.Python(t)
		t.Setenv("PYTHON", python)
		if _, err := new(release).packers(t.Context(), []string{"python"}); err != nil && os.Getenv("CI") != "true" {
			t.Skip(err)
		}
		// The environment sees the interpreter's own gRPC, so pip needs no index.
		sh := newShell(t, t.TempDir(), "PIP_NO_INDEX=1", "DIST="+releaseWith(t, repo, "python", "goplugin-0.99.0-py3-none-any.whl"))
		sh.run(`"$PYTHON" -m venv --without-pip --system-site-packages venv; . venv/bin/activate` + "\n" + ways[6].text +
			`ls venv/lib/*/site-packages/goplugin/py.typed venv/lib/*/site-packages/goplugin/v1/handles_pb2.pyi
			cp '` + root + `/examples/python/greeter/greeter.py' . && chmod +x greeter.py`)
		testtool.Run(t, sh.dir, testtool.PythonProtoc(t), "-I", protos, "--plugin=protoc-gen-goplugin="+testtool.Generator(t),
			"--python_out=.", "--goplugin_out=.", "--goplugin_opt=lang=python", "greet/v1/greet.proto")
		wantGreeting(t, filepath.Join(sh.dir, "greeter.py"), "Python", "PATH="+filepath.Join(sh.dir, "venv", "bin"))
	})
}

// releaseWith builds a release that has one runtime's package, checks it, and returns its directory.
func releaseWith(t *testing.T, repo, language, file string) string {
	t.Helper()
	out := t.TempDir()
	// The last release's package must go, or the manual's wildcard would match two.
	old := strings.Replace(file, "0.99.0", "0.98.0", 1)
	write(t, filepath.Join(out, checksumsName), "0  "+old+"\n")
	write(t, filepath.Join(out, old), "")
	testtool.Run(t, repo, "go", "run", "./internal/tooling/dist", "-out", out, "-packages", language, "-targets", runtime.GOOS+"/"+runtime.GOARCH)
	if got := testtool.Run(t, out, "sha256sum", "--check", checksumsName); !strings.Contains(got, file+": OK") {
		t.Fatalf("the checksums do not cover %s:\n%s", file, got)
	}
	if changes := testtool.Run(t, repo, "git", "status", "--short"); changes != "" {
		t.Errorf("the release changed the checkout:\n%s", changes)
	}

	path := filepath.Join(out, "goplugin_"+version+"_module.zip")
	_, err := modzip.CheckZip(module.Version{Path: modulePath, Version: version}, path)
	must(t, err)
	archive, err := zip.OpenReader(path)
	must(t, err)
	defer func() { must(t, archive.Close()) }()
	sources, litter := 0, regexp.MustCompile(`/(node_modules|__pycache__|sdk/\w+/(dist|build))(/|$)`)
	for _, member := range archive.File {
		if litter.MatchString(member.Name) {
			t.Fatalf("the module's zip has %s", member.Name)
		} else if strings.Contains(member.Name, "/sdk/"+language+"/src/") {
			sources++
		}
	}
	if sources == 0 {
		t.Errorf("the module's zip lacks sdk/%s/src, from which goplugin init takes the runtime", language)
	}
	return out
}

func wantGreeting(t *testing.T, path, language string, env ...string) {
	t.Helper()
	greeter, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), path, goplugin.WithEnv(env...))
	must(t, err)
	defer func() { must(t, plugin.Close()) }()
	reply, err := greeter.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	must(t, err)
	if got := reply.GetGreeting(); !strings.Contains(got, "Ada") || !plugin.Capabilities().Known {
		t.Errorf("the %s plugin said %q with the capabilities %+v, want a greeting for Ada from a plugin that answers Hello", language, got, plugin.Capabilities())
	}
}

func TestAMissingToolIsReportedFirst(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("PYTHON", "")
	for name, want := range map[string]string{"typescript": "https://nodejs.org", "python": ".ci/install-python", "ruby": "want some of typescript,python"} {
		if _, err := (&release{root: t.TempDir()}).packers(t.Context(), []string{name}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("packaging %s: got the error %v, want one with %q", name, err, want)
		}
	}
}

func TestWheelVersion(t *testing.T) {
	for version, want := range map[string]string{
		"v1.2.3":                             "1.2.3",
		"v1.2.3-dirty":                       "1.2.3+dirty",
		"v1.2.3-rc.1":                        "1.2.3rc1",
		"v1.2.3-alpha2":                      "1.2.3a2",
		"v1.2.3-beta.10-dirty":               "1.2.3b10+dirty",
		"v1.2.3-Nightly.7":                   "1.2.3.dev0+nightly.7",
		"v0.0.0-20260102030405-0123456789ab": "0.0.0.dev20260102030405+g0123456789ab",
		"v1.2.4-0.20260102030405-0123456789ab-dirty": "1.2.4.dev20260102030405+g0123456789ab.dirty",
	} {
		if got := wheelVersion(version); got != want {
			t.Errorf("the wheel's version for %s: got %s, want %s", version, got, want)
		}
	}
}
