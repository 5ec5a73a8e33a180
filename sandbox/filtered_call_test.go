//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"errors"
	"os"
	"regexp"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/sandbox"
)

func init() {
	attempts["add-key"] = func(string, int) error {
		return second(unix.AddKey("user", "test", []byte("content"), unix.KEY_SPEC_PROCESS_KEYRING))
	}
	attempts["make-key-ring"] = func(string, int) error { return second(unix.KeyctlGetKeyringID(unix.KEY_SPEC_PROCESS_KEYRING, true)) }
	attempts["read-semaphore"] = func(_ string, id int) error {
		const getValue = 12
		return second(integerCall(unix.SYS_SEMCTL, id, 0, getValue))
	}
	attempts["send-to-queue"] = func(_ string, id int) error {
		kind := int64(1) // A message with no text is only its type.
		if _, _, errno := unix.Syscall6(unix.SYS_MSGSND, uintptr(id), uintptr(unsafe.Pointer(&kind)), 0, unix.IPC_NOWAIT, 0, 0); errno != 0 {
			return errno
		}
		return nil
	}
	attempts["mptcp"] = func(string, int) error {
		return second(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP))
	}

	// A sound use of the next three calls needs a privilege, so it would fail in a sandbox even without the filter.
	// Each call has an argument that the kernel rejects first, and that rejection shows that no filter was in the way.
	attempts["bpf"] = func(string, int) error {
		const unknownCommand = 1 << 20
		return reachedKernel(second(integerCall(unix.SYS_BPF, unknownCommand, 0, 0)), unix.EINVAL)
	}
	attempts["mount"] = func(missing string, _ int) error {
		return reachedKernel(unix.Mount("tmpfs", missing, "tmpfs", 0, ""), unix.ENOENT)
	}
	attempts["tiocsti"] = func(string, int) error {
		reader, writer, err := os.Pipe()
		if err != nil {
			return err
		}
		return errors.Join(reachedKernel(unix.IoctlSetPointerInt(int(writer.Fd()), unix.TIOCSTI, 'x'), unix.ENOTTY), reader.Close(), writer.Close())
	}
}

// reachedKernel returns nil for the error with which the kernel itself answers a call.
func reachedKernel(err error, answer unix.Errno) error {
	if errors.Is(err, answer) {
		return nil
	}
	return err
}

// integerCall makes a system call that takes no pointer.
func integerCall(trap uintptr, a, b, c int) (int, error) {
	result, _, errno := unix.Syscall(trap, uintptr(a), uintptr(b), uintptr(c))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}

// TestFilteredCalls covers the calls that only seccomp refuses, under the narrowest policy and a wide one.
func TestFilteredCalls(t *testing.T) {
	strict := launch(t, confined(t, sandbox.Policy{}))
	wide := launch(t, confined(t, sandbox.Policy{Network: true, Subprocesses: true}))
	control := launch(t)
	semaphore, err := integerCall(unix.SYS_SEMGET, unix.IPC_PRIVATE, 1, 0o600)
	must(t, err)
	defer func() { must(t, second(integerCall(unix.SYS_SEMCTL, semaphore, 0, unix.IPC_RMID))) }()
	queue, err := integerCall(unix.SYS_MSGGET, unix.IPC_PRIVATE, 0o600, 0)
	must(t, err)
	defer func() { must(t, second(integerCall(unix.SYS_MSGCTL, queue, unix.IPC_RMID, 0))) }()

	const forbidden = "operation not permitted"
	unavailable := regexp.MustCompile(`not (permitted|implemented|supported|available)`)
	for _, c := range []struct {
		op, text string
		number   int
		want     string
	}{
		{"add-key", "", 0, forbidden},
		{"make-key-ring", "", 0, forbidden},
		{"bpf", "", 0, forbidden},
		{"mount", t.TempDir() + "/missing", 0, forbidden},
		{"read-semaphore", "", semaphore, forbidden},
		{"send-to-queue", "", queue, forbidden},
		{"mptcp", "", 0, "(protocol|address family) not supported"},
		{"tiocsti", "", 0, forbidden},
	} {
		t.Run(c.op, func(t *testing.T) {
			for _, r := range []*running{strict, wide} {
				expectError(t, second(r.do(c.op, c.text, c.number)), c.want)
			}
			// A kernel may be built without the feature, and a container's own filter may refuse the call.
			if _, err := control.do(c.op, c.text, c.number); err != nil && unavailable.MatchString(err.Error()) {
				t.Skipf("this machine refuses the call without a sandbox too: %v", err)
			} else if err != nil {
				t.Errorf("the unconfined control failed too: %v", err)
			}
		})
	}
}
