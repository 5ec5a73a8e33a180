//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// probe is the plugin. A request names one of the actions, and gives it a text and a number.
type probe struct {
	probev1plugin.UnimplementedProbe
}

func (probe) Do(ctx context.Context, req *probev1.Message) (*probev1.Message, error) {
	if act, ok := attempts[req.GetOp()]; ok {
		return new(probev1.Message), act(req.GetText(), int(req.GetNumber()))
	}
	text, err := questions[req.GetOp()](ctx, req)
	return &probev1.Message{Text: text}, err
}

// held keeps what the plugin has allocated.
var held [][]byte

// attempts are the actions that only succeed or fail.
var attempts = map[string]func(text string, number int) error{
	"stat":     func(path string, _ int) error { return second(os.Stat(path)) },
	"access":   func(path string, _ int) error { return unix.Access(path, unix.R_OK) },
	"list":     func(path string, _ int) error { return second(os.ReadDir(path)) },
	"write":    func(path string, _ int) error { return os.WriteFile(os.ExpandEnv(path), []byte("written"), 0o600) },
	"truncate": func(path string, _ int) error { return os.Truncate(path, 0) },
	"remove":   func(path string, _ int) error { return os.Remove(path) },
	"chmod":    func(path string, mode int) error { return unix.Chmod(path, uint32(mode)) },
	"create":   func(path string, mode int) error { return second(unix.Open(path, unix.O_CREAT, uint32(mode))) },
	"touch":    func(path string, _ int) error { return os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)) },
	"rename":   func(paths string, _ int) error { return os.Rename(pair(paths)) },
	"link":     func(paths string, _ int) error { return os.Link(pair(paths)) },
	"symlink":  func(paths string, _ int) error { return os.Symlink(pair(paths)) },
	"litter": func(string, int) error {
		dir := os.TempDir() + "/locked"
		return errors.Join(os.MkdirAll(dir+"/inner/most", 0o700), os.Chmod(dir+"/inner", 0), os.Chmod(dir, 0), os.Chmod(os.TempDir(), 0o500))
	},
	"netlink":   func(_ string, kind int) error { return second(unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM, kind)) },
	"signal":    func(_ string, pid int) error { return unix.Kill(pid, unix.SIGCONT) },
	"trace":     func(_ string, pid int) error { return unix.PtraceSeize(pid) },
	"limit":     func(_ string, pid int) error { return unix.Prlimit(pid, unix.RLIMIT_CORE, new(unix.Rlimit), nil) },
	"renice":    func(_ string, pid int) error { return unix.Setpriority(unix.PRIO_PROCESS, pid, 19) },
	"memory":    func(_ string, pid int) error { return second(os.Open(fmt.Sprintf("/proc/%d/mem", pid))) },
	"environ":   func(_ string, pid int) error { return second(os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))) },
	"shm":       func(_ string, id int) error { return second(unix.SysvShmAttach(id, 0, 0)) },
	"traceable": func(string, int) error { return unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) },
	"fstat":     func(_ string, fd int) error { return unix.Fstat(fd, new(unix.Stat_t)) },
	"exit":      func(_ string, code int) error { os.Exit(code); return nil },
	"replace": func(path string, _ int) error {
		return syscall.Exec(path, []string{path}, []string{roleVariable + "=exit"})
	},
	"run":      func(role string, _ int) error { return self(role).Run() },
	"io_uring": func(string, int) error { return call(unix.SYS_IO_URING_SETUP, 1, new([120]byte)) },
	"unshare": func(string, int) error {
		cmd := self("exit")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return cmd.Run()
	},
	"threads": func(_ string, count int) error {
		for range count {
			locked := make(chan struct{})
			go func() {
				runtime.LockOSThread()
				close(locked)
				select {}
			}()
			<-locked
		}
		return nil
	},
	"allocate": func(_ string, mebibytes int) error {
		for range mebibytes {
			held = append(held, []byte(strings.Repeat("x", 1<<20)))
		}
		return nil
	},
	"hoard": func(_ string, mebibytes int) error { // Such memory belongs to no process, and only a cgroup counts it.
		fd, err := unix.MemfdCreate("hoard", 0)
		return errors.Join(err, unix.Fallocate(fd, 0, 0, int64(mebibytes)<<20))
	},
	"spin": func(_ string, milliseconds int) error {
		for start := time.Now(); time.Since(start) < time.Duration(milliseconds)*time.Millisecond; {
			runtime.Gosched()
		}
		return nil
	},
	"block": func(string, int) error { select {} },
}

// questions are the actions that have an answer.
var questions = map[string]func(context.Context, *probev1.Message) (string, error){
	"env": func(_ context.Context, req *probev1.Message) (string, error) { return os.Getenv(req.GetText()), nil },
	"read": func(_ context.Context, req *probev1.Message) (string, error) {
		content, err := os.ReadFile(os.ExpandEnv(req.GetText()))
		return string(content), err
	},
	"dial": func(_ context.Context, req *probev1.Message) (string, error) {
		network, address := pair(req.GetText())
		conn, err := net.Dial(network, address)
		if err != nil {
			return "", err
		}
		_, err = conn.Write([]byte("ping"))
		reply := make([]byte, 4)
		return string(reply), errors.Join(err, second(io.ReadFull(conn, reply)), conn.Close())
	},
	"daemon": func(context.Context, *probev1.Message) (string, error) {
		cmd := self("idle")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		return "", cmd.Start()
	},
	"post": func(_ context.Context, req *probev1.Message) (string, error) {
		// A reader of unknown length makes the body chunked.
		reply, err := http.Post(req.GetText(), "text/plain", io.MultiReader(strings.NewReader("ping")))
		if err != nil {
			return "", err
		}
		body, err := io.ReadAll(reply.Body)
		return strconv.Itoa(reply.StatusCode) + " " + string(body), errors.Join(err, reply.Body.Close())
	},
	"ask-host": func(ctx context.Context, req *probev1.Message) (string, error) {
		host, err := probev1plugin.DispenseProbe(goplugin.Host(ctx))
		if err != nil {
			return "", err
		}
		reply, err := host.Do(ctx, &probev1.Message{Op: "read", Text: req.GetText()})
		return reply.GetText(), err
	},
	"drain": func(ctx context.Context, req *probev1.Message) (string, error) {
		reader, err := goplugin.OpenReader(ctx, goplugin.Host(ctx), req.GetReaders()[0])
		if err != nil {
			return "", err
		}
		content, err := io.ReadAll(reader)
		return string(content), errors.Join(err, reader.Close())
	},
	"offer": func(ctx context.Context, _ *probev1.Message) (string, error) {
		id, _, err := goplugin.BrokerOffer(context.Background(), goplugin.Host(ctx), probev1plugin.BindProbe(probe{}))
		return fmt.Sprint(id), err
	},
}

func second[T any](_ T, err error) error { return err }

func pair(text string) (first, second string) {
	first, second, _ = strings.Cut(text, " ")
	return first, second
}

func call(trap, first uintptr, second *[120]byte) error {
	if _, _, errno := unix.Syscall(trap, first, uintptr(unsafe.Pointer(second)), 0); errno != 0 {
		return errno
	}
	return nil
}

// self returns a command that runs this program in a role, with the same arguments.
func self(role string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}
