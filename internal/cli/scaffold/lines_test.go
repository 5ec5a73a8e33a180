package scaffold

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAddMissingLines(t *testing.T) {
	const utf16 = "\xff\xfea\x00"
	for before, want := range map[string]string{
		"":                         "/bin/\n/.venv/\n",
		"*.log":                    "*.log\n/bin/\n/.venv/\n",
		"\ufeff/bin/\r\n*.log\r\n": "\ufeff/bin/\r\n*.log\r\n/.venv/\r\n",
		"/.venv/\n/bin/":           "/.venv/\n/bin/",
		utf16:                      utf16,
	} {
		path := filepath.Join(t.TempDir(), ignoreFile)
		if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		added, err := addMissingLines(path, []byte("/bin/\n/.venv/\n"))
		got, _ := os.ReadFile(path)
		if string(got) != want || added != (before != want) || (err != nil) != (before == utf16) {
			t.Errorf("%q became %q, with the results %t, %v; want %q", before, got, added, err, want)
		}
	}
}
