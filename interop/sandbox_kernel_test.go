package interop_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// kernelTests are those whose outcome depends on the kernel. Emulation makes each launch slow, so the rest are left out.
const kernelTests = "Denials|Programs|LeavesTheTree|Connect$|Network|WithinGrants|Cgroup$|TestHostDies|OrdinaryUser|" +
	"HostDialsOnly|PlantedLink|ConnectByAddress|WithoutNamespaces|FilteredCalls|LocalhostCoversIPv6"

// TestSandboxOnDebianKernel runs tests of package sandbox on Linux 6.1, which has an older
// Landlock, and with a delegated cgroup. The virtual machine has no network device.
func TestSandboxOnDebianKernel(t *testing.T) {
	qemu, kernel := testtool.Require(t, "qemu-system-x86_64"), filepath.Join(testtool.Root(t), ".bin", "vmlinuz")
	if _, err := os.Stat(kernel); err != nil && os.Getenv("CI") != "true" {
		t.Skipf("run .ci/install-sandbox to get the kernel: %v", err)
	}
	dir := t.TempDir()
	t.Setenv("CGO_ENABLED", "0")
	t.Setenv("GOOS", "linux")
	t.Setenv("GOARCH", "amd64")
	testtool.Run(t, ".", "go", "build", "-ldflags=-s -w", "-o", dir+"/init", "./internal/guest")
	testtool.Run(t, "..", "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", dir+"/tests", "./sandbox")
	harness.Must(t, os.WriteFile(dir+"/initramfs", initramfs(t, dir, "init", "tests"), 0o600))

	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	machine := exec.CommandContext(ctx, qemu, "-accel", "tcg", "-m", "1536", "-nic", "none", "-nodefaults", "-display", "none",
		"-serial", "stdio", "-no-reboot", "-kernel", kernel, "-initrd", dir+"/initramfs",
		"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests -- -test.v -test.run="+kernelTests)
	var console bytes.Buffer
	machine.Stdout = io.MultiWriter(&console, t.Output())
	machine.Stderr = machine.Stdout
	harness.Must(t, machine.Run())
	for _, want := range []string{
		"guest: Linux 6.1.", "--- PASS: TestDenials ", "--- PASS: TestCgroup ", "--- PASS: TestAsOrdinaryUser ",
		"--- PASS: TestHostDialsOnlyThePluginsOwnSockets ", "--- PASS: TestPlantedLink ", "--- PASS: TestConnectByAddress ",
		"--- PASS: TestWithoutNamespaces ", "--- PASS: TestFilteredCalls ", "guest: the tests ended with the error <nil>",
	} {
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
