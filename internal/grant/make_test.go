//go:build unix

package grant

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAMissingPathIsMadeThroughTheUsersLinksAlone(t *testing.T) {
	t.Chdir(t.TempDir())
	outside := t.TempDir()
	must(t, os.Mkdir("granted", 0o700))
	must(t, os.Symlink(outside, "users"))
	must(t, os.Symlink(outside, "granted/planted"))
	must(t, os.Symlink(filepath.Join(outside, "target"), "dangling"))
	for _, path := range []string{"granted/planted/new", "dangling", "dangling/new"} {
		if err := MakeMissing([]string{path, "granted"}); err == nil {
			t.Errorf("%s has been made", path)
		}
	}
	if made, _ := os.ReadDir(outside); len(made) > 0 {
		t.Errorf("a link has led to %v", made)
	}

	paths := []string{"users/a/b", "granted/a/b", "granted"}
	must(t, MakeMissing(paths))
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || info.Mode()&(os.ModeDir|os.ModePerm) != os.ModeDir|0o700 {
			t.Errorf("%s is %v, %v", path, info, err)
		}
	}
}
