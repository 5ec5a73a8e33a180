package cli_test

import (
	"cmp"
	"runtime"
	"slices"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
)

func TestCheckFindsEachFlawOfTheExtensions(t *testing.T) {
	for _, test := range []struct{ flaw, verdict, check, detail, fix, timeout string }{
		{"hello fails", "fail", "hello", "Internal: not today", "or with UNIMPLEMENTED", ""},
		{"requires in secret", "fail", "hello", "FailedPrecondition", "in its description", ""},
		{"no owner", "fail", "hello", "no handle_owner", "other than 0", ""},
		{"no services", "fail", "hello", "lists no service", "refuses to dispense", ""},
		{"unlisted service", "fail", "hello", "reflection shows secrets.v1.Secrets", "every service", ""},
		{"method names", "warn", "hello", "the methods [greet], and reflection shows [Greet]", "name in the .proto", ""},
		{"no description", "warn", "description", "needs --cookie", "GOPLUGIN_DESCRIBE", ""},
		{"format", "fail", "description", "its format is 2", `{"goplugin":1`, ""},
		{"other name", "fail", "description", `the name ["other"]`, "same data", ""},
		{"other release", "fail", "description", `the version ["0.9"]`, "same data", ""},
		{"other features", "fail", "description", `the features []`, "same data", ""},
		{"other services", "fail", "description", `the services ["Greeter"]`, "same data", ""},
		{"six fields", "warn", "versions", "lists none", "|false|", ""},
		{"lists another version", "fail", "versions", "chooses 3, and lists only [2]", "all the plugin's versions", ""},
		{"lists one version", "fail", "versions", "lists [3], and its description [2 3]", "all the plugin's versions", ""},
		{"any token", "fail", "versions", "inherited GOPLUGIN_HOST", "SHA-256", ""},
		{"any host", "fail", "requirements", "accepted a host without host.v1.Needed", "FAILED_PRECONDITION", ""},
		{"vague refusal", "fail", "requirements", "FailedPrecondition: no", "name the service", ""},
		{"no start", "fail", "start", "no Start method", "leave needs_start unset", ""},
		{"hook needs a host", "warn", "start", "Unimplemented: the host lacks it", "needs a real host", ""},
		{"no handles", "warn", "handles", "cannot share any", "Read, Write and Close", ""},
		{"reads anything", "fail", "handles", "Read succeeded", "FAILED_PRECONDITION", ""},
		{"write not found", "fail", "handles", "Write failed on an unknown handle with NotFound", "FAILED_PRECONDITION", ""},
		{"no sentinel", "fail", "handles", "lacks the sentinel", "goplugin.invalid_handle", ""},
		{"close fails", "fail", "handles", "Close failed", "let Close succeed", ""},
		{"fixed owner", "fail", "handles", "the same handle_owner, 7", "at random", ""},
		{"no abandon", "warn", "abandon", "no Abandon method", "Control/Abandon", ""},
		{"abandon fails", "fail", "abandon", "on an unknown call with NotFound", "at once if none", ""},
		{"no count", "warn", "abandon", "no CountHandles method", "Control/CountHandles", ""},
		{"no lanes", "fail", "lanes", "asking for lanes failed with Unimplemented", "leave lane_versions empty", ""},
		{"lanes for anyone", "fail", "lanes", "greeted a client with another certificate", "mutual TLS", ""},
		{"lane version", "fail", "lanes", "greeting has the version 2", "section Lanes", ""},
		{"calls from zero", "fail", "lanes", "no LaneRef with the id 2 and the call 2", "section Lanes", ""},
		{"no response", "fail", "lanes", "Close with OK and 0 responses", "section Lanes", ""},
		{"trusts the clock", "fail", "lanes", "clock is behind", "section Lanes", ""},
		{"lanes outlast their offer", "fail", "lanes", "the lane stayed open", "section Lanes", impatient},
		{"no drain", "warn", "draining", "no Drain method", "Control/Drain", ""},
		{"drain fails", "fail", "draining", "Internal: busy", "keep serving", ""},
		{"no stacks", "warn", "stacks", "no Stacks method", "Control/Stacks", ""},
		{"long stacks", "fail", "stacks", "gave 100 bytes", "request's size", ""},
		{"default limit", "fail", "messages", "refused one of 8388608 bytes", "GOPLUGIN_MAX_MESSAGE_SIZE", ""},
		{"one hello", "fail", "messages", "a second Hello failed", "a new host", ""},
		{"stops unannounced", "warn", "stopping", "did not tell its host", "Control/Stopping", ""},
		{"anonymous callback", "fail", "stopping", "had to refuse its call", "certificate of the handshake", ""},
		{"stops too soon", "fail", "stopping", "before the host had replied", "keep serving", ""},
		{"never stops", "fail", "stopping", "still running", "then exit", impatient},
		{"stops badly", "warn", "stopping", "exit status 3", "status 0", ""},
		{"trusts any host", "fail", "callbacks", "has another certificate", "trust only", ""},
		{"no lifeline", "warn", "lifeline", "still running", "exit at its end", impatient},
		{"any inode", "fail", "lifeline", "another inode", "leave it alone", ""},
	} {
		t.Run(test.flaw, func(t *testing.T) {
			if runtime.GOOS == "windows" && slices.Contains(unixChecks, test.check) {
				t.Skip("Windows has no such check")
			}
			t.Parallel()
			got := run(t, "", "check", "--json", "--cookie=KV=hello", "--env", "FLAW="+test.flaw, "--start-timeout", cmp.Or(test.timeout, "1m"),
				goplugintest.Executable(t, "extended"))
			got.want(t, map[string]int{"fail": 1}[test.verdict])
			decode[report](t, got.stdout).blames(t, test.check, test.verdict, test.detail, test.fix)
		})
	}
}

// A hook that calls a host service cannot work under the check's host, and that is no fault of the plugin's.
func TestCheckPassesAPluginWhoseHookNeedsAHost(t *testing.T) {
	got := run(t, "", "check", "--json", "--env", "EAGER=1", goplugintest.Executable(t, "needy"))
	decode[report](t, got.want(t, 0).stdout).blames(t, "start", "warn", "Unimplemented", "needs a real host")
}

func TestCheckOfOneVersionAllowsForTheOthers(t *testing.T) {
	run(t, "", "check", "--protocol-version", "1", goplugintest.Executable(t, "echo")).want(t, 0, "lists [1 2] in its handshake")
}
