//go:build linux && !goplugin_portable

package process

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestChildAndGuardGetNoStrayDescriptor(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	const limit = 256
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}))
	secret, err := os.Open(program(t, t.TempDir(), "secret", ""))
	must(t, err)
	strays := []int{40, limit - spareDescriptors - 1, limit - 1}
	for _, fd := range strays {
		must(t, unix.Dup3(int(secret.Fd()), fd, 0))
	}
	holders := func(pid int) (held []string) {
		names, err := readNames(procPath(pid, "fd"))
		must(t, err)
		return slices.DeleteFunc(names, func(name string) bool {
			target, _ := os.Readlink(procPath(pid, "fd/"+name)) // A descriptor may have been closed.
			return target != secret.Name()
		})
	}
	for _, outlive := range []bool{false, true} {
		config := sh("echo ready; exec sleep 600")
		config.Outlive = outlive
		config.Customize = func(cmd *exec.Cmd) error {
			cmd.ExtraFiles = []*os.File{secret}
			return nil
		}
		c := start(t, config)
		c.firstLine(t)
		equal(t, "the child's descriptors of the file", fmt.Sprint(holders(c.PID())), "[3]")
		equal(t, "the guard's descriptors of the file", fmt.Sprint(holders(guardPID())), "[]")
	}
	flags, err := unix.FcntlInt(uintptr(strays[0]), unix.F_GETFD, 0)
	must(t, err)
	equal(t, "the flags of the host's own descriptor", flags, 0)
}

func TestChildIsInItsHostsFIPSMode(t *testing.T) {
	mode := os.Getenv("PROCESS_TEST_FIPS")
	if mode == "" {
		for _, mode := range []string{"on", "only"} {
			t.Setenv("PROCESS_TEST_FIPS", mode)
			t.Setenv("GODEBUG", "fips140="+mode+",http2debug=1")
			isolated(t, 0)
		}
		return
	}
	config := sh(`printf %s "$GODEBUG"`)
	config.Env = Environ(false)
	wantOutput(t, config, "fips140="+mode)
	config.Customize = func(cmd *exec.Cmd) error {
		cmd.Env = []string{"GODEBUG=x=1", "GODEBUG=y=1"}
		return nil
	}
	wantOutput(t, config, "fips140="+mode+",y=1")
}

func TestDefaultEnvironmentHasPolicyAndNoSecrets(t *testing.T) {
	for name, want := range map[string]bool{
		"OPENSSL_FORCE_FIPS_MODE": true, "NODE_EXTRA_CA_CERTS": true, "XDG_CACHE_HOME": true,
		"user": false, "HTTPS_PROXY": false, "GOPLUGIN_LOG_LEVEL": false,
	} {
		t.Setenv(name, "x")
		got := slices.ContainsFunc(Environ(false), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
		equal(t, "whether "+name+" is passed on", got, want)
	}
}
