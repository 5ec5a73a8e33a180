//go:build unix

package cli_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// where is the flags that every command about installed plugins takes.
const where = " --dir plugins --prefix acme- "

type pluginsJSON struct{ Plugins []map[string]any }

func TestInstallListAndRemove(t *testing.T) {
	t.Chdir(t.TempDir())
	fingerprint := writeKey(t)
	t.Setenv("GOPLUGIN_SIGN_PASSPHRASE", "release")
	signed := ", signed by " + fingerprint + "\n"
	publishScript(t, "store", "1.0.0", "--sign-key release.secret").want(t, 0)
	publishScript(t, "notify", "0.1.0", "").want(t, 0)
	site := httptest.NewServer(http.FileServer(http.Dir("site")))
	defer site.Close()
	runLine(t, "list"+where).wantStdout(t, "no plugin is installed in plugins, or locked in goplugin.lock\n")

	got := runLine(t, "install"+where+"--from "+site.URL+" example.com/acme/notify example.com/acme/store@^1")
	got.wantStdout(t, "installed  example.com/acme/notify 0.1.0, unsigned\ninstalled  example.com/acme/store 1.0.0"+signed)
	for _, stage := range []string{"downloading", "verifying", "verified"} {
		if count := strings.Count("\n"+got.stderr, "\n"+stage+" example.com/acme/store 1.0.0"); count != 1 || strings.ContainsAny(got.stderr, "\x1b\r") {
			t.Errorf("stderr has %d lines for %s, want one plain line:\n%q", count, stage, got.stderr)
		}
	}

	publishScript(t, "store", "1.1.0", "--sign-key release.secret").want(t, 0)
	publishScript(t, "store", "2.0.0", "--sign-key release.secret").want(t, 0)
	runLine(t, "list"+where).wantStdout(t, ""+
		"PLUGIN                   INSTALLED  LOCKED  CONSTRAINT  NEWER  LATEST  SIGNER                                    RUNS\n"+
		"example.com/acme/notify  0.1.0      0.1.0   -           -      -       unsigned                                  unconfined\n"+
		"example.com/acme/store   1.0.0      1.0.0   ^1          1.1.0  2.0.0   "+fingerprint+"  unconfined\n")
	runLine(t, "install"+where+"--upgrade --key release.public store").wantStdout(t, "installed  example.com/acme/store 1.1.0 (was 1.0.0)"+signed)

	site.Close()
	runLine(t, "install"+where).wantStdout(t, "unchanged  example.com/acme/notify 0.1.0, unsigned\nunchanged  example.com/acme/store 1.1.0"+signed)
	runLine(t, "list"+where+"--offline").want(t, 0, "1.0.0", "1.1.0")
	runLine(t, "list"+where+"--from missing").want(t, 1, "example.com/acme/store", " ? ", "look for newer versions of")
	runLine(t, "lock"+where+"--verify").want(t, 0, "verified  example.com/acme/store 1.1.0")

	runLine(t, "remove"+where+"store@1.1.0").want(t, 1, "locked")
	runLine(t, "remove"+where+"store@1.0.0").wantStdout(t, "removed    example.com/acme/store 1.0.0\n")
	runLine(t, "remove --dir plugins store notify").want(t, 0, "removed    example.com/acme/store", "removed    example.com/acme/notify")
	runLine(t, "list --json"+where).wantStdout(t, `{"plugins":[]}`+"\n")
}

func TestInstallJSON(t *testing.T) {
	t.Chdir(t.TempDir())
	const address, platform = "example.com/acme/store", runtime.GOOS + "_" + runtime.GOARCH
	release := decode[struct{ Archives []struct{ Hash string } }](t, publishScript(t, "store", "1.0.0", "--json --platform "+platform).stdout)
	check := func(line string, want map[string]any) result {
		t.Helper()
		got := runLine(t, line+where+"--json --file other.lock").want(t, 0)
		if plugins := decode[pluginsJSON](t, got.stdout).Plugins; !reflect.DeepEqual(plugins, []map[string]any{want}) {
			t.Errorf("%s printed\n%v, want\n%v", line, plugins, want)
		}
		return got
	}
	got := check("install --from site "+address, map[string]any{
		"address": address, "status": "installed", "version": "1.0.0", "platform": platform, "source": "./site", "hash": release.Archives[0].Hash,
		"path": must(os.Getwd()) + "/plugins/" + address + "/1.0.0/" + platform + "/acme-store",
	})
	var stages []string
	for line := range strings.Lines(got.stderr) {
		if record := decode[struct{ Level, Msg, Address string }](t, line); record.Level == "INFO" && record.Address == address {
			stages = append(stages, record.Msg)
		}
	}
	if got, want := strings.Join(stages, " "), "downloading verifying verified"; got != want {
		t.Errorf("the records on stderr are %q, want %q", got, want)
	}
	if _, err := os.Stat("other.lock"); err != nil {
		t.Errorf("--file was not written: %v", err)
	}

	publishScript(t, "store", "1.1.0", "").want(t, 0)
	check("list", map[string]any{"address": address, "installed": []any{"1.0.0"}, "locked": "1.0.0", "newer": "1.1.0", "latest": "1.1.0", "source": "./site", "confined": false})
	check("remove store", map[string]any{"address": address, "status": "removed", "version": "1.0.0", "platform": platform, "source": "./site"})
}

func TestInstallRefusals(t *testing.T) {
	t.Chdir(t.TempDir())
	publishScript(t, "store", "1.0.0", "").want(t, 0)
	writeKey(t)
	write(t, "empty", "")
	const install, store, secret = "install" + where + "--from site ", " example.com/acme/store", "s3cr3t"
	for _, test := range []struct {
		line   string
		status int
		want   string
	}{
		{"install", 2, `"dir", "prefix" not set`},
		{"remove" + where, 2, "ADDRESS is missing"},
		{"list" + where + "store", 2, "unexpected argument"},
		{install + "--dir=" + store, 2, "--dir is empty"},
		{install + "--platform linux/amd64" + store, 2, "is not a platform"},
		{install + "--key=" + store, 2, "--key is empty"},
		{install + "acme/store", 2, "HOST/NAMESPACE/NAME"},
		{install + store + "@newest", 2, "newest"},
		{install + "--from https://me:" + secret + "@127.0.0.1/" + store, 2, "password"},
		{install + "--key empty" + store, 1, "--key empty: it is not an OpenPGP public key"},
		{install + "--key release.public" + store, 1, "signature"},
		{install + store + "@^2", 1, "1.0.0"},
		{install + store + " example.com/acme/other", 1, "example.com/acme/other"},
		{install + "--platform windows_amd64" + store, 1, "windows_amd64"},
		{install, 1, "goplugin.lock"},
		{"remove" + where + store, 1, "example.com/acme/store"},
	} {
		t.Run(test.line, func(t *testing.T) {
			if got := runLine(t, test.line).want(t, test.status, test.want); got.stdout != "" || strings.Contains(got.stderr, secret) {
				t.Errorf("want only an error, with no secret; got %q and %q", got.stdout, got.stderr)
			}
			if left := must(os.ReadDir(".")); len(left) != 4 {
				t.Errorf("the files are %v, want only the site and the three keys", left)
			}
		})
	}
}
