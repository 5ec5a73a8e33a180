package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
)

func TestCommandsWorkInASandbox(t *testing.T) {
	sandboxtest.Require(t)
	echo := goplugintest.Executable(t, "echo")
	run(t, "", "call", "--json", "--memory", "1GiB", echo, "Do", `{"text": "a"}`).wantStdout(t, `{"text":"a"}`+"\n")
	run(t, "", "inspect", "--sandbox", echo).want(t, 0, "probe.v1.Probe")
	for _, name := range []string{"echo", "terraform-provider-x", "pulumi-resource-x"} {
		run(t, "", "check", "--sandbox", goplugintest.Executable(t, name)).want(t, 0, "pass  shutdown")
	}
}

// TestEveryRunIsConfined uses a program that leaves a mark at each start, and then announces a socket so that it is run again.
func TestEveryRunIsConfined(t *testing.T) {
	sandboxtest.Require(t)
	script := filepath.Join(t.TempDir(), "plugin")
	text := "#!/bin/sh\necho >>\"$1/mark\"\necho \"1|1|unix|$TMPDIR/none|grpc\"\n"
	if err := os.WriteFile(script, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, command := range [][]string{{"inspect", script}, {"call", script, "Do"}, {"check", script}} {
		dir := t.TempDir()
		for _, c := range []struct {
			flag   string
			marked bool
		}{{"--sandbox", false}, {"--allow-read=" + dir, false}, {"--allow-write=" + dir, true}} {
			got := run(t, "", append(command, "--cookie", "KV=hello", "--plaintext", "--arg", dir, c.flag)...)
			if _, err := os.Stat(dir + "/mark"); (err == nil) != c.marked {
				t.Errorf("%s %s: looking for the mark gave %v, want it to exist: %v\n%s", command[0], c.flag, err, c.marked, got.stderr)
			}
		}
	}
}

func TestBadSandboxFlags(t *testing.T) {
	for flag, want := range map[string]string{
		"--allow-read=missing":                      "Read needs a path that exists",
		"--allow-write=":                            "--allow-write is empty",
		"--allow-connect=https://example.com":       "want HOST:PORT",
		"--memory=lots":                             "want a size",
		fmt.Sprintf("--memory=%dG", 1<<30*int64(9)): "want a size",
	} {
		run(t, "", "inspect", flag, "plugin").want(t, 2, want)
	}
}
