//go:build !goplugin_portable

package discovery_test

import (
	"os"
	"path/filepath"
	"testing"

	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

func TestAPinnedProgramFindsItsNeighbours(t *testing.T) {
	finder, _ := newFinder(t.TempDir())
	dir := filepath.Join(finder.Dirs[0], "example.com/acme/self/1.0.0", platform)
	path := filepath.Join(dir, "acme-self")
	write(t, path, read(t, goplugintest.Executable(t, "acme-self")))
	write(t, filepath.Join(dir, "LICENSE.txt"), "")
	write(t, filepath.Join(dir, "goplugin.json"), "{}")
	found, err := finder.Find("self", "")
	must(t, err)
	client, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), path, found.Pin())
	must(t, err)
	defer plugin.Close()
	expect := func(when string, inPlace bool) {
		t.Helper()
		reply, err := client.Greet(t.Context(), new(greetv1.GreetRequest))
		must(t, err)
		if got := reply.GetGreeting(); (got == path) != inPlace {
			t.Errorf("%s, the program ran as %s; want it to run from its own path: %t", when, got, inPlace)
		}
	}
	lockAndReload := func() {
		t.Helper()
		finder.Lock = lockAll(t, finder, "self")
		found, err := finder.Find("self", "")
		must(t, err)
		must(t, plugin.Reload(t.Context(), path, found.Pin()))
	}
	expect("with no lock", true)

	lockAndReload()
	expect("locked with only a licence", false)

	must(t, os.Rename(filepath.Join(dir, "LICENSE.txt"), filepath.Join(dir, "rules.txt")))
	lockAndReload()
	expect("locked with its rules", true)
}
