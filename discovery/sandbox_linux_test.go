package discovery_test

import (
	"path/filepath"
	"testing"

	"golang.org/x/mod/sumdb/dirhash"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func TestAPinnedScriptInASandbox(t *testing.T) {
	sandboxtest.Require(t)
	finder, _ := newFinder(t.TempDir())
	dir := filepath.Join(finder.Dirs[0], "example.com/acme/greeter/1.0.0", platform)
	write(t, filepath.Join(dir, "../node_modules/unpinned"), "")
	write(t, filepath.Join(dir, "acme-greeter"), "#!/bin/sh\ncat \"${0%/*}/../node_modules/unpinned\" && exit 1\n. \"${0%/*}/lib/dependency\"\n")
	write(t, filepath.Join(dir, "lib/dependency"), "exec \"${0%/*}/lib/"+greeterFile+"\"\n")
	write(t, filepath.Join(dir, "lib", greeterFile), read(t, goplugintest.Executable(t, greeterFile)))
	hash, err := dirhash.HashDir(dir, "", dirhash.Hash1)
	must(t, err)
	finder.Lock, err = discovery.ParseLock("f", []byte("goplugin-lock 2\nexample.com/acme/greeter 1.0.0 "+platform+" "+hash))
	must(t, err)
	found, err := finder.Find("greeter", "")
	must(t, err)

	policy := sandbox.Policy{Read: []string{filepath.Dir(found.Path)}, Subprocesses: true}
	_, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), found.Path, found.Pin(), sandbox.With(policy))
	must(t, err)
	defer plugin.Close()
	write(t, filepath.Join(dir, "lib/added"), "")
	wantError(t, plugin.Reload(t.Context(), found.Path), goplugin.ErrChecksum, "changed, added or removed")
}
