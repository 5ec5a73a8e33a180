package cli_test

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
)

type report struct {
	OK     bool
	Checks []struct{ Name, Status, Detail, Fix string }
}

var (
	basicChecks     = strings.Fields("cookie handshake negotiation certificate connection authentication health reflection shutdown hello")
	extensionChecks = strings.Fields("description versions requirements start handles abandon lanes draining stacks messages stopping callbacks lifeline")
	unixChecks      = strings.Fields("stopping callbacks lifeline")
)

const (
	pulumiLacks = "cookie negotiation certificate authentication health"
	// impatient is the timeout of a case that waits it out. The others must not depend on the machine's speed.
	impatient = "5s"
)

// blames checks that one check has this verdict, detail and fix, and that every other has passed or was skipped.
func (r report) blames(t *testing.T, check, verdict, detail, fix string) {
	t.Helper()
	found := false
	for _, c := range r.Checks {
		found = found || c.Name == check
		blamed := c.Status == verdict && strings.Contains(c.Detail, detail) && strings.Contains(c.Fix, fix)
		if cleared := c.Status == "pass" || c.Status == "skip"; c.Name == check && !blamed || c.Name != check && !cleared {
			t.Errorf("got %+v, want only %s to %s, with %q and the fix %q", c, check, verdict, detail, fix)
		}
	}
	if !found || r.OK != (verdict != "fail") {
		t.Errorf("report: %+v, want it to have %s, and to be OK unless that fails", r, check)
	}
}

// lacksCtrlBreak reports whether a check could not interrupt its plugin, as under Wine, or on Windows with no console.
func lacksCtrlBreak(output string) bool {
	return runtime.GOOS == "windows" && strings.Contains(output, "Ctrl-Break cannot be sent")
}

func TestCheckPassesCorrectPlugins(t *testing.T) {
	for name, test := range map[string]struct {
		flags   []string
		foreign bool
		skipped string
		want    string
	}{
		"echo":                   {want: "from [1 2]"},
		"needy":                  {want: "refuses a host without secrets.v1.Secrets"},
		"extended":               {want: "runs its start hooks"},
		"own-terraform":          {want: "TF_PLUGIN_MAGIC_COOKIE"},
		"own-pulumi":             {skipped: pulumiLacks + " versions callbacks", want: "after an interrupt"},
		"foreign":                {foreign: true, flags: []string{"--cookie", "KV=hello"}, want: "from [2 3]"},
		"far":                    {foreign: true, flags: []string{"--cookie", "KV=hello", "--plaintext"}, skipped: "certificate authentication", want: "from [20240101]"},
		"terraform-provider-x":   {foreign: true, want: "from [5]"},
		"terraform-provider-old": {foreign: true, want: "from [5]"},
		"mixed":                  {foreign: true, flags: []string{"--cookie", "KV=hello"}, want: "from [1 3]"},
		"pulumi-resource-x":      {foreign: true, skipped: pulumiLacks, want: "in plaintext"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := run(t, "", append([]string{"check", goplugintest.Executable(t, name)}, test.flags...)...)
			names, skipped := slices.Concat(basicChecks, extensionChecks), strings.Fields(test.skipped)
			if test.foreign {
				names, skipped = basicChecks, append(skipped, "hello")
			}
			if lacksCtrlBreak(got.stdout) {
				skipped, test.want = append(skipped, "shutdown"), "in plaintext"
			}
			if runtime.GOOS == "windows" {
				skipped = append(skipped, unixChecks...)
			}
			got.want(t, 0, test.want)
			lines := slices.Collect(strings.Lines(got.stdout))
			if len(lines) != len(names) {
				t.Fatalf("want a line for each of %v:\n%s", names, got.stdout)
			}
			for i, name := range names {
				want := "pass  " + name + " "
				if slices.Contains(skipped, name) {
					want = "skip  " + name + " "
				}
				if !strings.HasPrefix(lines[i], want) {
					t.Errorf("got the line %q, want it to start with %q", lines[i], want)
				}
			}
		})
	}
}

func TestCheckFindsEachFlaw(t *testing.T) {
	for _, test := range []struct{ flaw, check, detail, fix, timeout, plugin string }{
		{flaw: "no cookie", check: "cookie", detail: "without the cookie, it printed a handshake", fix: `unless KV is "hello"`},
		{flaw: "any cookie", check: "cookie", detail: "with a wrong cookie", fix: "exit with status 1"},
		{flaw: "cookie exits 0", check: "cookie", detail: "exit status 0", fix: "exit with status 1"},
		{flaw: "crash", check: "handshake", detail: "panic: cannot open the database", fix: "--env"},
		{flaw: "silent", check: "handshake", detail: "stayed silent", fix: "flush", timeout: impatient},
		{flaw: "banner", check: "handshake", detail: `"Welcome!"`, fix: "Log to stderr"},
		{flaw: "netrpc", check: "handshake", detail: "net/rpc", fix: "|grpc|"},
		{flaw: "every interface", check: "handshake", detail: "is not local", fix: "127.0.0.1"},
		{flaw: "padding", check: "handshake", detail: "unpadded base64", fix: "CERTIFICATE"},
		{flaw: "echoes version", check: "negotiation", detail: "claimed to serve it", fix: "its own lowest"},
		{flaw: "first version", check: "negotiation", detail: "it chose 2 and not 3", fix: "the highest"},
		{flaw: "last version", check: "negotiation", detail: "it chose 2 and not 3", fix: "in any order"},
		{flaw: "plaintext", check: "certificate", detail: "announced none", fix: "sixth field"},
		{flaw: "wrong name", check: "certificate", detail: "not localhost", fix: "DNS name localhost"},
		{flaw: "unasked certificate", check: "certificate", detail: "a host that sent none", fix: "leave the sixth field empty"},
		{flaw: "not listening", check: "connection", detail: "first call failed", fix: "at the address in it", timeout: impatient},
		{flaw: "other certificate", check: "connection", detail: "not the one that it announced", fix: "the announced certificate"},
		{flaw: "anonymous client", check: "authentication", detail: "with no certificate", fix: "Require a client certificate"},
		{flaw: "any client", check: "authentication", detail: "with another certificate", fix: "trust only"},
		{flaw: "no health", check: "health", detail: "Unimplemented", fix: "grpc.health.v1.Health"},
		{flaw: "unnamed health", check: "health", detail: "NotFound", fix: `"plugin"`},
		{flaw: "unhealthy", check: "health", detail: "NOT_SERVING", fix: "to SERVING"},
		{flaw: "no reflection", check: "reflection", detail: "serves none", fix: "reflection service"},
		{flaw: "no shutdown", check: "shutdown", detail: "no Shutdown method", fix: "/plugin.GRPCController/Shutdown"},
		{flaw: "ignores shutdown", check: "shutdown", detail: "still running", fix: "stop and exit", timeout: impatient},
		{flaw: "exit status", check: "shutdown", detail: "exit status 4", fix: "status 0"},
		{flaw: "ignores shutdown", check: "shutdown", detail: "after an interrupt", fix: "SIGINT", timeout: impatient, plugin: "pulumi-resource-x"},
	} {
		t.Run(test.flaw, func(t *testing.T) {
			t.Parallel()
			protocol := "--cookie=KV=hello"
			if test.plugin != "" {
				protocol = "--preset=pulumi"
			}
			got := run(t, "", "check", "--json", protocol, "--env", "FLAW="+test.flaw, "--start-timeout", cmp.Or(test.timeout, "1m"),
				goplugintest.Executable(t, cmp.Or(test.plugin, "foreign")))
			status, verdict := 1, "fail"
			if test.check == "reflection" {
				status, verdict = 0, "warn"
			}
			if lacksCtrlBreak(got.stdout) { // The plugin was never asked, so it must not pass.
				status, verdict, test.detail, test.fix = 0, "skip", "Ctrl-Break", ""
			}
			decode[report](t, got.want(t, status).stdout).blames(t, test.check, verdict, test.detail, test.fix)
		})
	}
}

func TestCheckHoldsAPluginToTheVersionsGiven(t *testing.T) {
	run(t, "", "check", "--cookie", "KV=hello", "--protocol-version", "3,4", goplugintest.Executable(t, "foreign")).
		want(t, 1, "FAIL  negotiation", "it chose 3 and not 4", "\n      fix: Read PLUGIN_PROTOCOL_VERSIONS", "failed: negotiation")
	run(t, "", "check", "--protocol-version", "4,5", goplugintest.Executable(t, "terraform-provider-old")).
		want(t, 1, "FAIL  negotiation", "offered [4]", "net/rpc")
}

func TestCheckLeavesNothing(t *testing.T) {
	path, dir := goplugintest.Executable(t, "echo"), t.TempDir()
	t.Setenv("TMPDIR", dir)
	run(t, "", "check", path).want(t, 0)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
