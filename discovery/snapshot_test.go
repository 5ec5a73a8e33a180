package discovery_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/discovery"
)

func TestSnapshotReadsTheDirectoriesOnce(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "store_v1.0.0")
	if err := os.WriteFile(file, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	finder, err := discovery.Finder{Dirs: []string{dir}, Platform: "linux_amd64"}.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	overridden := finder
	overridden.Overrides = map[string]string{"store": "dev"}
	if all, err := overridden.List(); err != nil || len(all) != 2 {
		t.Errorf("List with an override = %v, %v; want the override and the file", all, err)
	}
	if p, err := finder.Find("store", ""); err != nil || p.Path != file || p.ShadowedBy != "" {
		t.Errorf("Find = %#v, %v; want %s, not shadowed", p, err, file)
	}
}
