//go:build linux

package interop_test

// These tests do what a plugin's author does, with the real package managers of each language.

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// workshop is a machine with the tools of every language, and a site to publish to.
type workshop struct {
	command, root, site string
	env                 []string
	// pythons has the versions that a release is for.
	pythons string
}

func newWorkshop(t *testing.T) *workshop {
	t.Helper()
	sandboxtest.Require(t)
	testtool.Require(t, "make")
	testtool.Require(t, "npm")
	python := testtool.Python(t)
	path := []string{filepath.Dir(python), filepath.Dir(testtool.PythonProtoc(t)), os.Getenv("PATH")}
	return &workshop{
		command: buildCommand(t), root: testtool.Root(t), site: t.TempDir(), pythons: pythonVersion(t, python),
		env: append(os.Environ(), "PATH="+strings.Join(path, ":"), "MAKEFLAGS=", "MAKELEVEL="),
	}
}

func pythonVersion(t *testing.T, python string) string {
	t.Helper()
	return testtool.Run(t, "", python, "-c", "import sys; print('%d.%d' % sys.version_info[:2], end='')")
}

// start runs goplugin init in a new directory.
func (w *workshop) start(t *testing.T, args ...string) user {
	t.Helper()
	author := user{filepath.Join(t.TempDir(), "with space"), w.env}
	harness.Must(t, os.Mkdir(author.home, 0o777))
	author.run(t, w.command, append([]string{"init", "--runtime", w.root}, args...)...)
	return author
}

func (w *workshop) publish(t *testing.T, author user, settings ...string) {
	t.Helper()
	args := []string{"publish", "TO=" + w.site, "PLATFORMS=" + thisPlatform, "PYTHON_VERSIONS=" + w.pythons}
	author.run(t, "make", append(args, settings...)...)
}

func (u user) replace(t *testing.T, name, old, replacement string) {
	t.Helper()
	text := u.read(t, name)
	harness.Contains(t, text, old)
	u.write(t, name, strings.ReplaceAll(text, old, replacement))
}

// installElsewhere deletes the author's project, and installs its release for a user who has the
// system's Python, and none of the libraries. The result calls the plugin, confined.
func (w *workshop) installElsewhere(t *testing.T, author user, prefix, address string) func(args ...string) string {
	t.Helper()
	author.write(t, "LICENSE", "Do as you like.\n")
	w.publish(t, author, "PREFIX="+prefix, "VERSION=1.0.0")
	harness.Must(t, os.RemoveAll(author.home))

	other := newUser(t, "PATH=/usr/bin:"+filepath.Dir(testtool.Node(t)))
	place := []string{"--dir", "plugins", "--prefix", prefix}
	other.run(t, w.command, append([]string{"install", "--from", w.site, address}, place...)...)
	licence := other.read(t, filepath.Join("plugins", address, "1.0.0", thisPlatform, "LICENSE"))
	harness.Equal(t, "the licence", licence, "Do as you like.\n")
	return func(args ...string) string {
		return other.run(t, w.command, append(append([]string{"call", "--json", address}, place...), args...)...)
	}
}

func TestAuthor(t *testing.T) {
	w := newWorkshop(t)
	w.pythons += " " + pythonVersion(t, testtool.Require(t, "/usr/bin/python3"))
	contract := filepath.Join(w.root, "interop", "testdata", "contract")
	for _, test := range []struct{ language, source, empty, priced string }{
		{"go", "cmd/go/main.go", "return &typepb.Money{}", "return &typepb.Money{Cents: new(int64(7))}"},
		{"typescript", "plugin/main.ts", "request.\n    return {}", "request.\n    return { cents: 7n }"},
		{"python", "plugin/main.py", "return money_pb2.Money()", "return money_pb2.Money(cents=7)"},
	} {
		t.Run("a plugin in "+test.language, func(t *testing.T) {
			address := "example.com/author/" + test.language
			author := w.start(t, "--lang", test.language, "--service", "PriceList", "-I", contract+"/third_party",
				"--plugin-for", contract+"/api/acme/shop/v1/price-list.proto", address)
			author.run(t, "make", "test")
			author.run(t, "go", "mod", "tidy", "-diff")
			_, err := author.try(t, "make", "publish", "VERSION=1.0.0")
			harness.Fails(t, err, "PREFIX is not set")

			// Only the first handler changes, and its test must notice.
			author.write(t, test.source, strings.Replace(author.read(t, test.source), test.empty, test.priced, 1))
			_, err = author.try(t, "make", "test")
			harness.Fails(t, err, "cents")

			call := w.installElsewhere(t, author, "shop-", address)
			got := call("Quote", "{}", "Watch", "{}", "Import", "{}", "{}", "Haggle", "{}", "{}")
			harness.Equal(t, "the responses", got, `{"cents":"7"}`+"\n{}\n{}\n{}\n{}\n")
		})
	}
	t.Run("the greeter in python", func(t *testing.T) {
		author := w.start(t, "--lang", "python", "example.com/hello")
		call := w.installElsewhere(t, author, "hello-", "example.com/hello/greeter")
		harness.Contains(t, call("Greet", `{"name": "Ada"}`), "Hello, Ada!")
	})
}
