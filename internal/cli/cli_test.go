package cli_test

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/cli"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestUsageErrors(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"inspct":                             "Did you mean this?",
		"inspect":                            "BINARY is missing",
		"inspect a b":                        `unexpected argument "b"`,
		"call a":                             "METHOD is missing",
		"check --nope a":                     "goplugin check --help",
		"check --cookie K a":                 "want KEY=VALUE",
		"check --preset vault a":             "pulumi and terraform",
		"check --preset pulumi --cookie K a": "none of the others",
		"check --env NEVER_SET_ANYWHERE a":   "a variable that is set",
		"check --start-timeout 0s a":         "positive duration",
		"check --protocol-version -1 a":      "negative",
		"call --host-reply Get={} a b":       "pkg.Service/Method=JSON",
		"call -H who a b":                    "KEY:VALUE",
		"lock":                               `"dir" not set`,
		"init":                               "MODULE is missing",
		"init https://example.com/a":         "such as example.com/hello",
		"init --runtime . example.com/a":     "it has no go.mod for",
	} {
		run(t, "", strings.Fields(line)...).want(t, 2, want)
		got := run(t, "", append(strings.Fields(line), "--json")...).want(t, 2)
		if failure := decode[struct{ Error string }](t, got.stderr); !strings.Contains(failure.Error, want) || got.stdout != "" {
			t.Errorf("%s --json printed %q and %q, want only an error with %q", line, got.stdout, got.stderr, want)
		}
	}
}

func TestCompletion(t *testing.T) {
	run(t, "", "completion", "bash").want(t, 0, "complete -o default")
	run(t, "", "__complete", "in").want(t, 0, "init\t", "inspect\t")
	run(t, "", "__complete", "call", "--preset", "").want(t, 0, "pulumi\nterraform\n")
}

func TestEveryFlagIsDocumented(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/reference/cli.md")))
	for _, command := range []string{"", "init", "inspect", "call", "check", "publish", "show", "install", "list", "remove", "lock"} {
		help := run(t, "", strings.Fields(command+" --help")...).want(t, 0, "--json")
		for _, flag := range regexp.MustCompile(`--[a-z-]+`).FindAllString(help.stdout, -1) {
			if !strings.Contains(manual, "`"+flag) {
				t.Errorf("docs/reference/cli.md lacks goplugin %s %s", command, flag)
			}
		}
	}
}

func TestUsageErrorsShowNoSecret(t *testing.T) {
	const secret = "s3cr3tT0ken"
	for _, flag := range []string{
		"--env=" + secret, "--env=TOKEN " + secret, "--env=TOKEN:" + secret, "--env==" + secret, "--env=TOKEN = " + secret,
		`--env={"host_key":"` + secret + `=="}`, "--header=Bearer " + secret,
		`--host-reply=a.Secrets/Get {"value":"` + secret + `"}`, `--host-reply=a.Secrets/Get={"value":"` + secret + `",}`,
	} {
		name, _, _ := strings.Cut(flag, "=")
		if got := run(t, "", "call", flag, "a", "b").want(t, 2, name); strings.Contains(got.stderr, secret) {
			t.Errorf("%s: the error shows the secret: %s", flag, got.stderr)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestLostOutputIsAFailure(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "bin/a", "")
	var stderr strings.Builder
	status := cli.Run(t.Context(), []string{"lock", "--dir", "bin", "--platform", "linux_amd64"}, nil, fullDisk{}, &stderr)
	result{status: status, stderr: stderr.String()}.want(t, 1, "no space left")
}

// The installation test runs init to its end.
func TestInitRefusals(t *testing.T) {
	root := testtool.Root(t)
	t.Chdir(t.TempDir())
	t.Setenv("GOPROXY", "off")
	t.Setenv("GONOPROXY", "none")
	run(t, "", "init", "example.com/a").want(t, 1, "cannot fetch the goplugin runtime", "goplugin init --runtime "+root+" ")
	if left := must(os.ReadDir(".")); len(left) > 0 {
		t.Errorf("a failed init left %v", left)
	}
	write(t, "Makefile", "mine")
	write(t, "gen/greet/v1/greet.pb.go", "mine")
	run(t, "", "init", "--runtime", root, "example.com/a").want(t, 1, "already has Makefile, gen/greet/v1/greet.pb.go, and init never overwrites")
	wantFile(t, "Makefile", "mine")
	if left := must(os.ReadDir(".")); len(left) != 2 {
		t.Errorf("a refused init left %v", left)
	}
}
