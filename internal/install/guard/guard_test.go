package guard_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/goplugin/goplugin/internal/install/guard"
)

func TestCreateExcludesWhileTheDirectoryComesAndGoes(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "plugins")
	var group sync.WaitGroup
	for i := range 4 {
		dirs := [][]string{{dir}, {dir, dir}, {dir, root}, {root, dir}}[i]
		group.Go(func() {
			for range 50 {
				release, err := guard.Create(t.Context(), nil, dirs...)
				if err != nil {
					t.Errorf("Create: %v", err)
					return
				}
				marker := filepath.Join(dir, "held")
				if err := os.Mkdir(marker, 0o700); err != nil {
					t.Errorf("the directory is gone, or has another holder: %v", err)
				} else if err := os.Remove(marker); err != nil {
					t.Error(err)
				}
				release()
			}
		})
	}
	group.Wait()
}
