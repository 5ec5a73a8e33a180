//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

// systemVariable lists the traits of the system that a run of the tests imitates. Every such run
// has a network of its own, with the addresses of ownAddresses.
const systemVariable = "SANDBOX_TEST_SYSTEM"

const (
	ordinaryUser = "user"
	// container has the rules of Docker's default profile, and lacks openat2 as a DynamicUser does.
	container    = "container"
	oldestKernel = "5.15"
	// maskedProc has a file of /proc covered, as a pod with no seccomp profile does.
	maskedProc = "masked"
	// ownProcess has no other trait.
	ownProcess = "own"
)

const nobody = 65534

var ownAddresses = []string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"}

func init() { roles["imitate"] = imitate }

func imitates(trait string) bool { return strings.Contains(os.Getenv(systemVariable), trait) }

// coreTests are those whose outcome depends most on the user and on the kernel.
const coreTests = "^Test(Denials|Programs|NothingLeavesTheTree|FilteredCalls|HostDies|Connect|BlockingConnect|Cgroup|" +
	"SocketsWithinGrants|ChangesWithinWrite|OrdinaryScripts|DeepTreeIsRemoved|LaneCarries.*|ModeSuitsTheSystem|" +
	"PluginsEnvironmentStaysInside)$"

// TestEverySystem repeats the chosen tests, TestDenials among them, on each other kind of system.
// If none are chosen, an ordinary user runs only coreTests, to save time. "-run ." chooses them all.
func TestEverySystem(t *testing.T) {
	if sandboxtest.Require(t); os.Getenv(systemVariable) != "" {
		t.Skip("this run imitates a system already")
	}
	for _, traits := range []string{ordinaryUser, container, container + "+" + ordinaryUser + "+" + oldestKernel} {
		t.Run(traits, func(t *testing.T) {
			if traits == ordinaryUser && os.Geteuid() != 0 {
				t.Skip("the tests already run as an ordinary user")
			}
			// A pattern for subtests would choose among the systems, and not among the tests' own cases.
			chosen, _, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
			if chosen == "" && traits != container {
				chosen = coreTests
			}
			rerun(t, onSystem(t, traits, chosen), "TestDenials")
		})
	}
}

func TestMaskedProc(t *testing.T) {
	if sandboxtest.Require(t); os.Getenv(systemVariable) != "" {
		t.Skip("this run imitates a system already")
	}
	const tests = "^Test(Denials|ModeSuitsTheSystem|ReadWithinWriteNeedsNamespaces)$"
	rerun(t, onSystem(t, maskedProc, tests), "TestReadWithinWriteNeedsNamespaces")
}

// onSystem returns a command that runs tests on an imitated system.
func onSystem(t *testing.T, traits, tests string) *exec.Cmd {
	t.Helper()
	if !hasNamespaces(t) {
		t.Skip("only namespaces can give the tests a network of their own")
	}
	cmd := exec.Command(executable(t), "-test.run="+tests)
	cmd.Env = append(os.Environ(), roleVariable+"=imitate", systemVariable+"="+traits)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUSER,
			AmbientCaps: []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	} else if strings.Contains(traits, ordinaryUser) {
		cmd.Dir = dirOf(t, nobody)
		cmd.Path = copyOfSelf(t, cmd.Dir)
		cmd.Args[0], cmd.Env = cmd.Path, append(cmd.Env, "PATH=/usr/bin:/bin", "HOME="+cmd.Dir)
	}
	return cmd
}

// dirOf returns a directory that belongs to a user.
func dirOf(t *testing.T, uid int) string {
	t.Helper()
	dir := shortDir(t)
	must(t, errors.Join(os.Chmod(dir, 0o755), os.Chown(dir, uid, uid)))
	return dir
}

// inOwnNetwork reports whether the test has the addresses of ownAddresses. If not, it runs the test again where it has.
func inOwnNetwork(t *testing.T) bool {
	t.Helper()
	if sandboxtest.Require(t); os.Getenv(systemVariable) != "" {
		return true
	}
	rerun(t, onSystem(t, ownProcess, "^"+t.Name()+"$"), t.Name())
	return false
}

// inOwnProcess reports whether the test has a process to itself. If not, it runs the test again in one.
func inOwnProcess(t *testing.T) bool {
	t.Helper()
	const variable = "SANDBOX_TEST_ALONE"
	if sandboxtest.Require(t); os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.Command(executable(t), "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), variable+"=yes")
	rerun(t, cmd, t.Name())
	return false
}

var foundNamespaces *bool

// hasNamespaces reports whether sandboxes get namespaces here.
func hasNamespaces(t *testing.T) bool {
	t.Helper()
	if foundNamespaces == nil {
		r := launch(t, confined(t, sandbox.Policy{}))
		own, err := os.Readlink("/proc/self/ns/mnt")
		plugin, pluginErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", r.PID()))
		must(t, errors.Join(err, pluginErr, r.Close()))
		foundNamespaces = new(own != plugin)
	}
	return *foundNamespaces
}

// TestModeSuitsTheSystem keeps the tests from passing in one mode alone, unnoticed.
func TestModeSuitsTheSystem(t *testing.T) {
	has, refused := hasNamespaces(t), imitates(container) || imitates(maskedProc)
	if refused && has || !refused && !has && os.Getenv("CI") == "true" {
		t.Errorf("sandboxes have namespaces: %v, want the opposite", has)
	}
}

// imitate gives the process the traits of a system, and then runs the tests in it.
func imitate() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	runtime.LockOSThread()
	check(configureNetwork())
	if imitates(maskedProc) {
		check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")) // The mask must stay in this namespace.
		check(unix.Mount(os.DevNull, "/proc/cmdline", "", unix.MS_BIND, ""))
	}
	check(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
	if imitates(container) && os.Geteuid() == 0 {
		const dockersCapabilities = 0xa80425fb
		for capability := range uintptr(64) {
			if uint64(dockersCapabilities)&(1<<capability) == 0 {
				_ = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0) // The kernel has fewer than 64.
			}
		}
	}
	if imitates(container) {
		check(applyFilter(containerFilter(), 0))
	}
	if imitates(ordinaryUser) && os.Geteuid() == 0 {
		check(errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)))
	}
	check(os.Unsetenv(roleVariable))
	check(syscall.Exec(os.Args[0], os.Args, os.Environ()))
}

func configureNetwork() error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	send := func(kind uint16, parts ...any) {
		var body []byte
		for _, part := range parts {
			body, _ = binary.Append(body, binary.NativeEndian, part)
		}
		header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST}
		message, _ := binary.Append(nil, binary.NativeEndian, header)
		err = errors.Join(err, second(unix.Write(socket, append(message, body...))))
	}
	send(unix.RTM_NEWLINK, unix.IfInfomsg{Index: 1, Flags: unix.IFF_UP, Change: unix.IFF_UP})
	for _, text := range ownAddresses {
		addr := netip.MustParseAddr(text)
		family := map[bool]uint8{true: unix.AF_INET, false: unix.AF_INET6}[addr.Is4()]
		send(unix.RTM_NEWADDR, unix.IfAddrmsg{Family: family, Prefixlen: uint8(addr.BitLen()), Flags: unix.IFA_F_NODAD, Index: 1},
			unix.RtAttr{Len: uint16(unix.SizeofRtAttr + addr.BitLen()/8), Type: unix.IFA_LOCAL}, addr.AsSlice())
	}
	return errors.Join(err, unix.Close(socket))
}

// refusing returns a filter's rule that answers calls with an action. The call's number must be loaded.
func refusing(action uint32, calls ...uint32) (rule []unix.SockFilter) {
	for _, call := range calls {
		rule = append(rule, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1}, unix.SockFilter{Code: unix.BPF_RET, K: action})
	}
	return rule
}

const (
	notPermitted = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	noSuchCall   = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

// containerFilter refuses what Docker's default profile does for a container with no added capability.
func containerFilter() []unix.SockFilter {
	const firstArgument, namespaces = 16, 0x7e020000
	return slices.Concat(
		refusing(noSuchCall, unix.SYS_CLONE3, unix.SYS_OPENAT2),
		refusing(notPermitted,
			unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE,
			unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
			unix.SYS_PIDFD_GETFD, unix.SYS_KCMP, unix.SYS_PROCESS_MADVISE, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN,
			unix.SYS_USERFAULTFD, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_IO_URING_SETUP,
			unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT,
			unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SYSLOG, unix.SYS_SETHOSTNAME, unix.SYS_SETDOMAINNAME,
			unix.SYS_MBIND, unix.SYS_GET_MEMPOLICY, unix.SYS_SET_MEMPOLICY, unix.SYS_MOVE_PAGES, unix.SYS_MIGRATE_PAGES),
		[]unix.SockFilter{
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_CLONE, Jf: 3},
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: firstArgument},
			{Code: unix.BPF_JMP | unix.BPF_JSET, K: namespaces, Jf: 1},
			{Code: unix.BPF_RET, K: notPermitted},
		},
	)
}

// applyFilter allows whatever the rules pass over.
func applyFilter(rules []unix.SockFilter, flags uintptr) error {
	code := slices.Concat([]unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}, rules,
		[]unix.SockFilter{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
