package interop_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// guest is a virtual machine that boots Debian's Linux 6.1, which has an older Landlock.
type guest struct {
	arch, kernel, console string
	qemu                  []string
	// Emulation makes each launch slow. So tests lists only those whose outcome depends on the kernel
	// or on the architecture, and omitted matches the imitated systems that they do not run on.
	tests   []string
	omitted string
}

var wholeSuite = flag.Bool("whole-sandbox-suite", false, "run every test of the sandbox in each virtual machine")

var guests = []guest{
	{"amd64", "vmlinuz", "ttyS0", []string{"qemu-system-x86_64"}, []string{
		"Denials", "Programs", "NothingLeavesTheTree", "Connect", "Network", "SocketsWithinGrants", "Cgroup", "HostDies",
		"FilteredCalls", "LoopbackIsThePluginsOwn", "ChangesWithinWrite", "LaneCarriesCallsIntoTheSandbox",
		"HostDialsOnlyThePluginsOwnSockets", "PlantedLink", "ConnectByAddress",
	}, "5.15"},
	{"arm64", "vmlinuz-arm64", "ttyAMA0", []string{"qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a53"}, []string{
		"Denials", "FilteredCalls", "ChangesWithinWrite", "Connect",
	}, "user"},
}

// TestSandboxOnDebianKernel runs tests of package sandbox with a delegated cgroup. The virtual
// machines have no network device.
func TestSandboxOnDebianKernel(t *testing.T) {
	for _, g := range guests {
		t.Run(g.arch, g.run)
	}
}

func (g guest) run(t *testing.T) {
	t.Parallel()
	qemu, kernel := testtool.Require(t, g.qemu[0]), filepath.Join(testtool.Root(t), ".bin", g.kernel)
	if _, err := os.Stat(kernel); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("run .ci/install-sandbox to get the kernel: %v", err)
	}
	dir := t.TempDir()
	build := func(from string, args ...string) {
		testtool.Run(t, from, "env", append([]string{"CGO_ENABLED=0", "GOOS=linux", "GOARCH=" + g.arch, "go"}, args...)...)
	}
	build(".", "build", "-ldflags=-s -w", "-o", dir+"/init", "./internal/guest")
	build("..", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", dir+"/tests", "./sandbox")
	harness.Must(t, os.WriteFile(dir+"/initramfs", initramfs(t, dir, "init", "tests"), 0o600))

	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Minute)
	defer cancel()
	tests := slices.Concat(g.tests, []string{"ModeSuitsTheSystem", "EverySystem"})
	parameters := "console=" + g.console + " loglevel=1 panic=-1 mitigations=off cryptomgr.notests -- -test.v"
	if *wholeSuite {
		parameters += " -test.run=."
	} else {
		parameters += fmt.Sprintf(" -test.run=^Test(%s)$ -test.skip=EverySystem/%s", strings.Join(tests, "|"), g.omitted)
	}
	machine := exec.CommandContext(ctx, qemu, slices.Concat(g.qemu[1:], []string{
		"-accel", "tcg", "-m", "1536", "-nic", "none", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", kernel, "-initrd", dir + "/initramfs", "-append", parameters,
	})...)
	var console bytes.Buffer
	machine.Stdout = io.MultiWriter(&console, t.Output())
	machine.Stderr = machine.Stdout
	harness.Must(t, machine.Run())
	wanted := []string{"guest: Linux 6.1.", "--- PASS: TestEverySystem/container ", "guest: the tests ended with the error <nil>"}
	for _, name := range tests {
		wanted = append(wanted, "--- PASS: Test"+name+" ")
	}
	for _, want := range wanted {
		if !bytes.Contains(console.Bytes(), []byte(want)) {
			t.Errorf("the console lacks %q", want)
		}
	}
}

// initramfs returns programs as an archive in the "newc" format of cpio.
func initramfs(t *testing.T, dir string, names ...string) []byte {
	t.Helper()
	var archive bytes.Buffer
	align := func() { archive.Write(make([]byte, -archive.Len()&3)) }
	add := func(inode int, name string, content []byte) {
		const program = 0o100755
		archive.WriteString("070701")
		for _, field := range []int{inode, program, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
			fmt.Fprintf(&archive, "%08x", field)
		}
		archive.WriteString(name + "\x00")
		align()
		archive.Write(content)
		align()
	}
	for i, name := range names {
		content, err := os.ReadFile(filepath.Join(dir, name))
		harness.Must(t, err)
		add(i+1, name, content)
	}
	add(0, "TRAILER!!!", nil)
	return archive.Bytes()
}
