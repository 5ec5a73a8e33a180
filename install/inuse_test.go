//go:build unix

package install_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/inuse"
)

func TestAVersionInUseIsHiddenUntilItCanGo(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	m.publish(store, "1.1.0")
	p := newProject(t, m.dir)
	program := p.install("installed 1.0.0", store+"@1.0.0")[0].Path
	release, err := inuse.Hold(program)
	must(t, err)
	defer release()
	p.want("removed 1.0.0")(p.Remove(t.Context(), store))
	contains(t, p.log.String(), "a host is running")
	_, err = discovery.Finder{Prefix: p.Prefix, Dirs: []string{p.Dir}, Platform: p.Platform}.Find("store", "")
	wantError(t, err, discovery.ErrNotFound)

	p.install("installed 1.0.0", store+"@1.0.0")
	p.runs("store", "1.0.0")
	p.install("installed 1.1.0", store+"@1.1.0")
	p.want("removed 1.0.0")(p.Remove(t.Context(), store+"@1.0.0"))
	p.install("unchanged 1.1.0")
	equal(t, "a file of the running version", read(t, filepath.Join(program, "..", "lib", "dependency")), "needed")

	write(t, filepath.Join(program, "..", "state.db"), "precious")
	release()
	p.install("unchanged 1.1.0")
	equal(t, "what is left of the version", strings.Count(p.state(), "store/1.0.0"), 0)
	contains(t, filesIn(t, filepath.Join(p.Dir, ".goplugin-set-aside")), "state.db=precious")
}
