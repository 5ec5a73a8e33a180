package attach

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func wantNotListed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrNotListed) {
		t.Errorf("got %v, want ErrNotListed", err)
	}
}

func TestFromFiles(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	named := func(name string) string {
		return write(name, strings.Replace(format1(t), `"name":"store"`, `"name":"`+name+`"`, 1))
	}
	list := func(files ...string) string { return strings.Join(files, string(filepath.ListSeparator)) }
	v1, v2, gone := named("store_v1"), named("store_v2.exe"), filepath.Join(dir, "gone")

	details, err := FromFiles(list(gone, v1, v2), "store_v2")
	must(t, err)
	if details.Name != "store_v2.exe" {
		t.Errorf("found the plugin %q, want store_v2.exe", details.Name)
	}
	odd, err := Details{Name: "caf\xe9", Network: "unix", Address: "/s", Protocols: details.Protocols}.Encode()
	must(t, err)
	_, err = FromFiles(write("odd", odd), "caf\xe9")
	must(t, err)
	_, err = FromFiles(list("", v1, v2), "store")
	wantNotListed(t, err)
	// The unreadable file may have described this plugin, and launching a new process would hide the mistake.
	_, err = FromFiles(list(v1, gone), "store")
	wantError(t, err, "start it again or unset the variable")
	_, err = FromFiles(write("notes", "hello"), "store")
	wantError(t, err, "notes: the attach details are not the JSON")
}

func TestMistakesInAPathAreNamed(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "store.json")
	must(t, os.WriteFile(file, []byte(format1(t)), 0o600))
	for value, want := range map[string]string{
		"'" + file + "'": "quotes or white space around the path " + file,
		file + " ":       "quotes or white space around the path " + file,
		dir:              "is a directory",
	} {
		// Windows ignores a space at the end of a file's name, and so finds the file.
		if _, err := FromFiles(value, "store"); err != nil || runtime.GOOS != "windows" {
			wantError(t, err, want)
		}
	}
	_, err := Decode(file)
	wantError(t, err, "pass the file's content")
}
