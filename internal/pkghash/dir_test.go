package pkghash_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/dirhash"

	"github.com/goplugin/goplugin/internal/pkghash"
)

func TestManyFiles(t *testing.T) {
	const count = 600
	dir := t.TempDir()
	for i := range count {
		name := filepath.Join(dir, fmt.Sprint("d", i%7), fmt.Sprint("f", i))
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(strings.Repeat(name, i)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := dirhash.HashDir(dir, "", dirhash.Hash1)
	if err != nil {
		t.Fatal(err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := pkghash.Dir(dir)
	runtime.ReadMemStats(&after)
	if got != want || err != nil {
		t.Errorf("Dir = %s, %v, want %s", got, err, want)
	}
	// Under the race detector a pool drops a quarter of its buffers.
	if each := (after.TotalAlloc - before.TotalAlloc) / count; each > 24<<10 {
		t.Errorf("hashing allocated %d bytes for each file", each)
	}
}

func TestKnownHashStandsOnlyForARegularFileThatIsThere(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "file"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("file", filepath.Join(dir, "link")); err != nil {
		t.Skip(err)
	}
	files, err := pkghash.ReadDir(t.Context(), dir, pkghash.Files{"file": "known", "link": "known", "absent": "known"})
	if err != nil || len(files) != 2 || files["file"] != "known" || files["link"] == "known" {
		t.Errorf("ReadDir = %v, %v", files, err)
	}
}
