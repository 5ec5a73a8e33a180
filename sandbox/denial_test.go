//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/sandbox"
)

// bystander starts a process of the host's user that any other process of that user may trace.
func bystander(t *testing.T) int {
	t.Helper()
	r := launch(t)
	if _, err := r.do("traceable", "", 0); err != nil {
		t.Logf("the kernel has no Yama to ask: %v", err)
	}
	return r.PID()
}

func udpEcho(t *testing.T) string {
	t.Helper()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		buffer := make([]byte, 4)
		if _, from, err := socket.ReadFrom(buffer); err == nil {
			_, _ = socket.WriteTo(buffer, from)
		}
	}()
	return socket.LocalAddr().String()
}

// mayLack lists the actions that a container, a kernel or a file system may itself refuse.
var mayLack = []string{"io_uring", "unshare", "set-flags", "set-attribute", "get-attribute", "fast-open", "source-route"}

// TestDenials tries each action in a sandbox, and then unconfined, where the action must succeed.
func TestDenials(t *testing.T) {
	readable, writable, outside := shortDir(t), shortDir(t), shortDir(t)
	tcp, _ := echo(t, "tcp", "127.0.0.1:0")
	socket, _ := echo(t, "unix", outside+"/socket")
	abstract, _ := echo(t, "unix", "@"+outside)
	secret, other := writeFile(t, outside, "secret"), bystander(t)
	must(t, os.Symlink(secret, readable+"/link"))
	must(t, os.Symlink(outside, writable+"/exit"))
	must(t, os.Symlink("../"+filepath.Base(outside), writable+"/relative"))
	nested := filepath.Dir(writeFile(t, writable, "nested/file"))
	segment, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o600)
	must(t, err)
	defer func() { must(t, second(unix.SysvShmCtl(segment, unix.IPC_RMID, nil))) }()
	// A descriptor without close-on-exec is what a host inherits from a careless parent.
	file, err := os.Open(secret)
	must(t, err)
	leaked, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD, 200)
	must(t, err)
	defer func() { _, _ = file.Close(), unix.Close(leaked) }()

	foreign, _ := echo(t, "unix", writable+"/foreign")
	must(t, os.Symlink(socket, writable+"/to-socket"))
	datagrams, err := net.ListenPacket("unixgram", outside+"/datagrams")
	must(t, err)
	defer func() { must(t, datagrams.Close()) }()
	_ = unix.Setxattr(secret, "user.test", []byte("value"), 0) // A file system without these fails the control.

	policy := sandbox.Policy{Read: []string{readable}, Write: []string{writable}}
	needNamespaces := []string{"stat outside", "write in Read within Write"}
	if hasNamespaces(t) {
		policy.Read, needNamespaces = append(policy.Read, nested), nil
	}
	strict, control := launch(t, confined(t, policy)), launch(t)
	policy.Subprocesses = true
	parent := launch(t, confined(t, policy))
	for _, c := range []struct {
		name, op, text string
		number         int
	}{
		{"read outside", "read", secret, 0},
		{"stat outside", "stat", secret, 0},
		{"list outside", "list", outside, 0},
		{"create outside", "write", outside + "/new", 0},
		{"chmod outside", "chmod", secret, 0o640},
		{"remove outside", "remove", writeFile(t, outside, "removed"), 0},
		{"read through a link", "read", readable + "/link", 0},
		{"read through a relative link", "read", writable + "/relative/secret", 0},
		{"write through a link", "write", writable + "/exit/new", 0},
		{"read through dots", "read", readable + "/../" + filepath.Base(outside) + "/secret", 0},
		{"read through another root", "read", fmt.Sprintf("/proc/%d/root%s", other, secret), 0},
		{"link from outside", "link", secret + " " + writable + "/hard", 0},
		{"link from Read", "link", writeFile(t, readable, "linked") + " " + writable + "/harder", 0},
		{"move outside", "rename", writeFile(t, writable, "moved") + " " + outside + "/moved", 0},
		{"create in Read", "write", readable + "/new", 0},
		{"write in Read", "write", writeFile(t, readable, "written"), 0},
		{"truncate in Read", "truncate", writeFile(t, readable, "truncated"), 0},
		{"chmod in Read", "chmod", writeFile(t, readable, "mode"), 0o640},
		{"touch in Read", "touch", writeFile(t, readable, "touched"), 0},
		{"remove in Read", "remove", writeFile(t, readable, "removed"), 0},
		{"write in Read within Write", "write", nested + "/file", 0},
		{"make a file set-user-ID", "chmod", writeFile(t, writable, "setuid"), 0o4600},
		{"create a set-user-ID file", "create", writable + "/born", 0o4600},
		{"make a file set-group-ID", "chmod", writeFile(t, writable, "setgid"), 0o2600},
		{"chmod through a link", "chmod", writable + "/exit/secret", 0o600},
		{"chmod through another root", "chmod", fmt.Sprintf("/proc/%d/root%s", other, secret), 0o600},
		{"chmod a descriptor in Read", "fchmod", writeFile(t, readable, "descriptor"), 0o640},
		{"chmod by a descriptor's path", "chmod-by-proc", secret, 0o600},
		{"chown in Read", "chown", writeFile(t, readable, "owner"), 0},
		{"touch outside", "touch", secret, 0},
		{"truncate outside", "truncate", writeFile(t, outside, "truncated"), 0},
		{"truncate by opening to read", "open", writeFile(t, readable, "emptied"), unix.O_RDONLY | unix.O_TRUNC},
		{"truncate by opening for nothing", "open", writeFile(t, outside, "emptied"), unix.O_ACCMODE | unix.O_TRUNC},
		{"set flags in Read", "set-flags", writeFile(t, readable, "flags"), 0},
		{"set an attribute in Read", "set-attribute", writeFile(t, readable, "attribute"), 0},
		{"get an attribute outside", "get-attribute", secret, 0},
		{"TCP by Fast Open", "fast-open", tcp, 0},
		{"a source route", "source-route", "", 0},
		{"a foreign socket in Write", "dial", "unix " + foreign, 0},
		{"a socket through a link", "dial", "unix " + writable + "/to-socket", 0},
		{"a Unix datagram", "send-datagram", outside + "/datagrams", 0},
		{"a Unix datagram from a pair", "send-datagram", outside + "/datagrams", 1},
		{"listen on an abstract name", "listen", "unix @" + writable, 0},
		{"hide from the supervisor", "undumpable", "", 0},
		{"signal a group", "signal", "", -other},
		{"signal a thread", "signal-thread", "", other},
		{"signal through a pidfd", "signal-pidfd", "", other},
		{"pin a process to a core", "pin", "", other},
		{"read a process's arguments", "read", fmt.Sprintf("/proc/%d/cmdline", other), 0},
		{"TCP", "dial", "tcp " + tcp, 0},
		{"UDP", "dial", "udp " + udpEcho(t), 0},
		{"a Unix socket", "dial", "unix " + socket, 0},
		{"an abstract socket", "dial", "unix " + abstract, 0},
		{"a netlink socket", "netlink", "", unix.NETLINK_USERSOCK},
		{"io_uring", "io_uring", "", 0},
		{"shared memory", "shm", "", segment},
		{"signal a process", "signal", "", other},
		{"limit a process", "limit", "", other},
		{"renice a process", "renice", "", other},
		{"read a process's memory", "memory", "", other},
		{"read a process's environment", "environ", "", other},
		{"trace a process", "trace", "", other},
		{"make a namespace", "unshare", "", 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			if slices.Contains(needNamespaces, c.name) {
				t.Skip("only namespaces can deny this")
			}
			strict.expectDenied(t, c.op, c.text, c.number)
			parent.expectDenied(t, c.op, c.text, c.number)
			_, err := control.do(c.op, c.text, c.number)
			if err != nil && slices.Contains(mayLack, c.op) && denial.MatchString(err.Error()) {
				t.Skipf("this system refuses the call without a sandbox too: %v", err)
			} else if err != nil {
				t.Errorf("the unconfined control failed too: %v", err)
			}
		})
	}
	t.Run("use a leaked descriptor", func(t *testing.T) {
		// No plugin gets the descriptor, confined or not, so stderr is the control.
		strict.expectDenied(t, "fstat", "", leaked)
		control.expectDenied(t, "fstat", "", leaked)
		must(t, second(strict.do("fstat", "", 2)))
	})
	must(t, control.Close()) // The process that it traces cannot end before it.

	t.Run("init", func(t *testing.T) {
		ops, first := []string{"memory", "environ", "trace", "limit"}, 1
		if !hasNamespaces(t) {
			first = parentOf(t, strict.PID())
			for _, op := range append(ops, "signal") {
				strict.expectDenied(t, op, "", first)
				strict.expectDenied(t, op, "", parentOf(t, first))
			}
		}
		for _, op := range ops {
			strict.expectDenied(t, op, "", first)
		}
		if status, err := strict.do("read", "/proc/self/status", 0); !strings.Contains(status, "CapPrm:\t0000000000000000") {
			t.Errorf("the plugin has capabilities, or cannot say (%v):\n%s", err, status)
		}

		// The control reaches for the same process, the sandbox's init, by its number outside the sandbox.
		control := launch(t)
		status, err := control.do("read", "/proc/self/status", 0)
		must(t, err)
		if !mayTraceAnyProcess(t, status) {
			return // Without that capability, init is closed to the control as well.
		}
		for _, op := range ops {
			if _, err := control.do(op, "", parentOf(t, strict.PID())); err != nil {
				t.Errorf("the unconfined control failed at %s too: %v", op, err)
			}
		}
	})
}

// mayTraceAnyProcess reports whether the text of /proc/PID/status shows CAP_SYS_PTRACE.
func mayTraceAnyProcess(t *testing.T, status string) bool {
	t.Helper()
	var capabilities uint64
	_, rest, _ := strings.Cut(status, "\nCapEff:")
	must(t, second(fmt.Sscanf(rest, "%x", &capabilities)))
	return capabilities&(1<<unix.CAP_SYS_PTRACE) != 0
}

func TestPrograms(t *testing.T) {
	dir := shortDir(t)
	program := copyOfSelf(t, dir)
	strict := launch(t, confined(t, sandbox.Policy{Write: []string{dir}}))
	strict.expectDenied(t, "run", "exit", 0)
	strict.expectDenied(t, "replace", program, 0)

	parent := launch(t, confined(t, sandbox.Policy{Write: []string{dir}, Subprocesses: true}))
	for name, r := range map[string]*running{"with Subprocesses": parent, "unconfined": launch(t)} {
		t.Run(name, func(t *testing.T) {
			r.expect(t, "run", "exit", "")
			_, err := r.do("replace", program, 0)
			expectError(t, err, "crashed: exit status 0")
		})
	}
}

func TestNothingLeavesTheTree(t *testing.T) {
	mark := t.TempDir()
	r := launch(t, confined(t, sandbox.Policy{Subprocesses: true}), goplugin.WithArgs(mark))
	r.expect(t, "daemon", "", "")
	if pids := marked(mark); len(pids) != 2 {
		t.Fatalf("the plugin and its daemon are %v, want two processes", pids)
	}
	must(t, r.Close())
	if pids := marked(mark); len(pids) != 0 {
		t.Errorf("processes %v outlived the sandbox", pids)
	}

	control := launch(t, goplugin.WithArgs(mark))
	control.expect(t, "daemon", "", "")
	must(t, control.Close())
	pids := marked(mark)
	if len(pids) != 1 {
		t.Fatalf("the unconfined control left %v, want its daemon", pids)
	}
	must(t, unix.Kill(pids[0], unix.SIGKILL))
}

// foreignAddress is a listener of the test's that is beyond a confined plugin's reach.
type foreignAddress struct {
	// args make a lying plugin name the listener.
	args     []string
	accepted <-chan struct{}
	// want matches the error of a host that does not connect.
	want string
}

func foreignAddresses(t *testing.T) map[string]foreignAddress {
	t.Helper()
	outside := shortDir(t)
	socket, unixAccepted := echo(t, "unix", outside+"/socket")
	abstract, abstractAccepted := echo(t, "unix", "@"+outside)
	tcp, tcpAccepted := echo(t, "tcp", "127.0.0.1:0")
	const dir, refused = "$PLUGIN_UNIX_SOCKET_DIR", "the sandbox refused the address"
	return map[string]foreignAddress{
		"a path":                {[]string{"unix", socket}, unixAccepted, refused},
		"dots":                  {[]string{"unix", dir + "/../" + filepath.Base(outside) + "/socket"}, unixAccepted, refused},
		"a link":                {[]string{"unix", dir + "/link", socket}, unixAccepted, refused},
		"a link to a directory": {[]string{"unix", dir + "/link/socket", outside}, unixAccepted, refused},
		"an abstract socket":    {[]string{"unix", abstract}, abstractAccepted, refused},
		"the host's loopback":   {[]string{"tcp", tcp}, tcpAccepted, "within the sandbox: connection refused"},
	}
}

// TestHostDialsOnlyThePluginsOwnSockets has a plugin name a foreign address in its handshake.
func TestHostDialsOnlyThePluginsOwnSockets(t *testing.T) {
	for name, c := range foreignAddresses(t) {
		t.Run(name, func(t *testing.T) {
			liar := goplugin.WithLaunchOptions(as("liar"), goplugin.WithArgs(c.args...), goplugin.WithInsecurePlaintext())
			for len(c.accepted) > 0 {
				<-c.accepted
			}
			_, err := tryLaunch(t, executable(t), liar, confined(t, sandbox.Policy{}))
			if expectError(t, err, c.want); len(c.accepted) > 0 {
				t.Error("the host connected for a confined plugin")
			}
			if _, err = tryLaunch(t, executable(t), liar); len(c.accepted) == 0 {
				t.Errorf("the host did not connect for the unconfined control: %v", err)
			}
		})
	}
}

// TestPlantedLink covers a plugin that replaces a granted path with a link, and waits for its next start.
func TestPlantedLink(t *testing.T) {
	writable, outside := shortDir(t), shortDir(t)
	inner := filepath.Dir(writeFile(t, writable, "a/inner/file"))
	r := launch(t, confined(t, sandbox.Policy{Write: []string{inner, writable}}))
	writeFile(t, outside, "inner/secret")
	must(t, os.Rename(writable+"/a", writable+"/b")) // The plugin could do so itself.
	r.expect(t, "symlink", outside+" "+writable+"/a", "")
	expectError(t, r.Reload(t.Context(), executable(t)), "leads out of .* through the link")
}
