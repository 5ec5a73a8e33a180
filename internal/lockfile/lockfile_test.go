package lockfile_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
)

const (
	format3 = "testdata/format3.lock"
	mask    = "example.com/acme/mask"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t *testing.T, text string) *lockfile.File {
	t.Helper()
	file, err := lockfile.Parse("goplugin.lock", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func wantText(t *testing.T, file *lockfile.File, want string) {
	t.Helper()
	if got := string(file.Format()); got != want {
		t.Errorf("the lock is written as\n%s\nwant\n%s", got, want)
	}
}

func TestEveryFormatOpensWhole(t *testing.T) {
	for _, path := range []string{"../../discovery/testdata/format1.lock", "../../discovery/testdata/format2.lock", format3} {
		stored := read(t, path)
		wantText(t, parse(t, stored), stored)
		saved := "\ufeff" + strings.NewReplacer("\n", " \r\n  ", " example.com", "\texample.com").Replace(stored)
		wantText(t, parse(t, saved), stored)
	}
}

func TestFormat3(t *testing.T) {
	file := parse(t, read(t, format3))
	p, _ := file.Get(mask)
	want := &manifest.Needs{
		Read: []string{"${rules}", "/srv/my data"}, Write: []string{"~/logs #1"}, Connect: []string{"*.example.com:443"},
		Network: true, Subprocesses: true, Env: []string{"MASK_TOKEN"}, Memory: "256MiB",
	}
	if !reflect.DeepEqual(p.Approved, want) {
		t.Errorf("the grants are %+v, want %+v", p.Approved, want)
	}
	if before := p.Previous; before.Version != "1.0.0" || before.Constraint != "^1" || before.Signer != p.Signer ||
		!reflect.DeepEqual(before.Approved.Lines(), []string{"read ${rules}"}) || before.PlatformNames()[0] != "darwin_arm64" {
		t.Errorf("the previous version is %+v", before)
	}
	audit, _ := file.Get("example.com/acme/audit")
	notify, _ := file.Get("notify")
	if !reflect.DeepEqual(audit.Approved, new(manifest.Needs)) || notify.Approved != nil {
		t.Errorf("got the grants %v and %v, want none and no approval", audit.Approved, notify.Approved)
	}
}

func TestAUsersCommentIsNoPreviousVersion(t *testing.T) {
	const text = "goplugin-lock 2\n#previous " + mask + " 1.0.0 was too slow\n" +
		mask + " 2.0.0 source registry\n" + mask + " 2.0.0 signer none\n"
	wantText(t, parse(t, text), text)
}

func TestBadApprovalsGiveTheirLine(t *testing.T) {
	stored := read(t, format3)
	for _, c := range [][3]string{
		{"approved network", "approved camera", `:20: camera "": want read, write`},
		{"approved network", "approved network false", `:20: network "false"`},
		{"approved network", "approved", ":20: approved is followed by nothing"},
		{"approved network", "approved memory 1GiB", ":23: memory \"256MiB\": there is another limit"},
		{"/srv/my data", "srv", `:17: read "srv": want a path`},
		{`\x231"`, `\x231`, ":18: the approved value starts with a quotation mark"},
		{"1.0.0 approved read ${rules}", "1.0.0 approved read /a/../b", ":11: read"},
		{"notify - linux_amd64", "notify - approved none\nnotify - linux_amd64", ":25: notify is a plain file"},
		{"goplugin-lock 3", "goplugin-lock 1\na/b/c 1.0.0 approved none", ":3: an approval needs a later format"},
		{"goplugin-lock 3", "goplugin-lock 4", ":2: the file has format 4"},
	} {
		_, err := lockfile.Parse("goplugin.lock", []byte(strings.Replace(stored, c[0], c[1], 1)))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got the error %v, want one with %q", c[1], err, c[2])
		}
	}
}
