package grant

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/manifest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheManifestsLimitHoldsUnlessTheLockHasAnother(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, manifest.FileName), []byte(`{"needs": {"memory": "64MiB"}}`), 0o600))
	for approved, want := range map[*manifest.Needs]string{
		nil: "64MiB", {Network: true}: "64MiB", {Memory: "1GiB"}: "1GiB",
	} {
		granted, _, err := Package{Program: filepath.Join(dir, "plugin"), HasDir: true, Approved: approved}.Grants()
		must(t, err)
		if granted.Memory != want {
			t.Errorf("the approval %v gives the limit %q, want %s", approved, granted.Memory, want)
		}
	}
}
