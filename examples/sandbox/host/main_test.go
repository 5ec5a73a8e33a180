package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestOnlyTheGrantIsRead(t *testing.T) {
	sandboxtest.Require(t)
	if _, err := os.Stat("../data/secret"); err != nil {
		t.Fatal(err)
	}
	bin := t.TempDir()
	testtool.Run(t, "..", "go", "build", "-o", bin, "./...")
	got := testtool.Run(t, "..", filepath.Join(bin, "host"), filepath.Join(bin, "plugin"), "data/greetings")
	if want := `^ada: Hello, Ada!\n\.\./secret: failed: .*data/secret: no such file`; !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("the host printed:\n%s\nwant a match for %s", got, want)
	}
}

func TestOtherHostsLinkNoSandbox(t *testing.T) {
	for host, want := range map[string]bool{".": true, "../../greeter/host": false} {
		if got := strings.Contains(testtool.Run(t, host, "go", "list", "-deps"), "goplugin/internal/sandbox/"); got != want {
			t.Errorf("that the host in %s links the sandbox is %v, want %v", host, got, want)
		}
	}
}

// TestTrampolineRunsFirst keeps the trampoline ahead of the host's own initialisers, which would otherwise run again for each plugin.
func TestTrampolineRunsFirst(t *testing.T) {
	sandboxtest.Require(t)
	if got := testtool.Run(t, "../../../internal/sandbox/trampoline", "go", "list", "-f", "{{.Imports}}"); got != "[syscall unsafe]\n" {
		t.Errorf("the trampoline imports %s, want only syscall and unsafe", got)
	}
}
