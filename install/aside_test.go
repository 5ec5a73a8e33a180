package install_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/install"
)

// filesIn lists the files under a directory, with their contents.
func filesIn(t *testing.T, dir string) string {
	t.Helper()
	var files []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, name+"="+read(t, filepath.Join(dir, name)))
		}
		return err
	}))
	return strings.Join(files, " ")
}

func TestForeignFilesAreSetAside(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0", entry{name: "config", content: "default"})
	m.publish(store, "1.1.0")
	m.publish(notify, "1.1.0")
	const kept = "config=edited data/state.db=precious"
	const keptByRemoval = "linux_amd64/config=edited linux_amd64/data/state.db=precious"
	for name, test := range map[string]struct {
		do   func(p *project) []install.Result
		want string
	}{
		"a repair": {func(p *project) []install.Result { return p.install("repaired 1.0.0") }, kept},
		"an upgrade that finds nothing newer": {func(p *project) []install.Result {
			return p.want("repaired 1.0.0")(p.Upgrade(p.t.Context()))
		}, kept},
		"an install with no lock": {func(p *project) []install.Result {
			must(p.t, os.Remove(p.LockFile))
			write(p.t, filepath.Join(p.Dir, store, "1.0.0", linux, "acme-store_v1.0.0"), "own")
			return p.install("installed 1.0.0", store+"@1.0.0")
		}, "acme-store_v1.0.0=own " + kept},
		"a removal": {func(p *project) []install.Result {
			return p.want("removed 1.0.0")(p.Remove(p.t.Context(), store))
		}, keptByRemoval},
		"a removal after an upgrade": {func(p *project) []install.Result {
			p.want("installed 1.1.0")(p.Upgrade(p.t.Context(), store+"@^1"))
			return p.want("removed 1.0.0")(p.Remove(p.t.Context(), store+"@1.0.0"))
		}, keptByRemoval},
		"a removal with no inventory and no prefix": {func(p *project) []install.Result {
			must(p.t, os.Remove(filepath.Join(p.Dir, store, "1.0.0", linux+".files.json")))
			p.Prefix = ""
			return p.want("removed 1.0.0")(p.Remove(p.t.Context(), store))
		}, keptByRemoval + " linux_amd64/lib/dependency=needed"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, m.dir)
			dir := filepath.Dir(p.install("installed 1.0.0", store+"@1.0.0")[0].Path)
			write(t, filepath.Join(dir, "data", "state.db"), "precious")
			write(t, filepath.Join(dir, "config"), "edited")
			aside := test.do(p)[0].SetAside
			contains(t, p.log.String(), "set aside", "state.db")
			p.Prefix = "acme-"
			equal(t, "what a later install sets aside", p.install("installed 1.1.0", notify)[0].SetAside, "")
			equal(t, "the files that were set aside", filesIn(t, aside), test.want)
		})
	}
}

func TestAnUntouchedPackageLeavesNothingBehind(t *testing.T) {
	m := newMirror(t)
	m.publish(store, "1.0.0")
	p := newProject(t, m.dir)
	p.install("installed 1.0.0", store)
	m.publish(store, "1.1.0")
	locked := p.want("installed 1.1.0")(p.Upgrade(t.Context()))[0]
	must(t, os.Remove(filepath.Dir(locked.Path)+".files.json")) // The lock's hash does as well.
	p.refused(removing, []string{store + "@"}, install.ErrArgument, "nothing after the @")
	p.want("removed 1.0.0, removed 1.1.0")(p.Remove(t.Context(), store))
	equal(t, "the files that are left", filesIn(t, p.Dir), "")
}
