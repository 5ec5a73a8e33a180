//go:build linux && !goplugin_portable

package process

import (
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestRunningChildrenHoldNoThreads(t *testing.T) {
	subreaper := func(t *testing.T) { must(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)) }
	for name, prepare := range map[string]func(*testing.T){
		"plain":     func(*testing.T) {},
		"subreaper": subreaper,
		"deaf": func(t *testing.T) {
			subreaper(t)
			signal.Ignore(syscall.SIGCHLD)
			t.Cleanup(func() { equal(t, "whether SIGCHLD is still ignored", signal.Ignored(syscall.SIGCHLD), true) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			if !isolated(t, 0) {
				return
			}
			if pidfd, err := unix.PidfdOpen(os.Getpid(), 0); err != nil || unix.Close(pidfd) != nil {
				t.Skipf("the kernel has no pidfds: %v", err)
			}
			runtime.GOMAXPROCS(2)
			prepare(t)
			const children = 100
			before := countThreads(t)
			var running []child
			for range children {
				running = append(running, start(t, Config{Path: "/bin/sleep", Args: []string{"600"}}))
			}
			for _, c := range running {
				c.Kill()
				c.await(t)
			}
			// Go never ends a thread that it has made, so this is also the most that there were.
			if more := countThreads(t) - before; more > children/5 {
				t.Errorf("%d children cost the host %d threads, want at most %d", children, more, children/5)
			}
		})
	}
}

func countThreads(t *testing.T) int {
	threads, err := os.ReadDir("/proc/self/task")
	must(t, err)
	return len(threads)
}

func TestExitIsSeenOnAKernelWithoutPidfds(t *testing.T) {
	if !isolated(t, 0) {
		return
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PIDFD_OPEN, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	must(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Skipf("cannot filter system calls: %v", errno)
	}
	runtime.UnlockOSThread()
	c := start(t, Config{Path: "/bin/sleep", Args: []string{"600"}})
	equal(t, "whether the child has a pidfd", c.cmd.Process.WithHandle(func(uintptr) {}) == nil, false)
	must(t, syscall.Kill(c.PID(), syscall.SIGUSR1))
	equal(t, "the exit", c.await(t), Exit{Code: -1, Signal: syscall.SIGUSR1})
}

func TestStuckForkHoldsUpNoOther(t *testing.T) {
	stuck, unstick := joinForker(), make(chan struct{})
	defer stuck.leave()
	defer close(unstick)
	stuck.jobs <- func() { <-unstick }
	go stuck.abandon()
	equal(t, "the exit of a child that was started meanwhile", start(t, sh("exit 3")).await(t), Exit{Code: 3})
}

func TestChildOutlivesEveryOtherThread(t *testing.T) {
	c := start(t, Config{Path: "/bin/sleep", Args: []string{"600"}})
	for range 50 {
		thread := make(chan int)
		go func() {
			runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
			thread <- syscall.Gettid()
		}()
		id := <-thread
		eventually(t, "the thread has ended", func() bool { return id == os.Getpid() || !exists("/proc/self/task/"+strconv.Itoa(id)) })
	}
	c.Kill()
	equal(t, "the exit, which is SIGTERM if the child took a thread's end for the host's", c.await(t), Exit{Code: -1, Signal: syscall.SIGKILL})
}
