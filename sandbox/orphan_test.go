//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

func init() {
	roles["slow-to-stop"] = func() {
		probev1plugin.ServeProbe(probe{}, goplugin.OnShutdown(func(context.Context) error {
			time.Sleep(300 * time.Millisecond) // By now the wrapper has died of its SIGTERM.
			return os.WriteFile(filepath.Join(os.Args[1], "stopped"), nil, 0o600)
		}))
	}
	roles["wrapping-host"] = func() {
		self, _ := os.Executable()
		_, plugin, err := probev1plugin.LaunchProbe(context.Background(), self, as("slow-to-stop"), goplugin.WithArgs(os.Args[1]),
			sandbox.With(sandbox.Policy{Write: os.Args[1:2], Subprocesses: true}),
			goplugin.WithCommand(func(cmd *exec.Cmd) error {
				cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `"$0" "$@"; true`}, cmd.Args...)
				return nil
			}))
		if err != nil {
			panic(err)
		}
		fmt.Println(plugin.PID())
		<-plugin.Done()
	}
}

func TestHookBehindAWrapperFinishesAfterTheHostDies(t *testing.T) {
	sandboxtest.Require(t)
	requireProgram(t, "/bin/sh")
	dir := shortDir(t)
	host := exec.Command(executable(t), dir)
	host.Env, host.Stderr = append(os.Environ(), roleVariable+"=wrapping-host"), os.Stderr
	stdout, err := host.StdoutPipe()
	must(t, err)
	must(t, host.Start())
	var wrapper int
	must(t, second(fmt.Fscan(bufio.NewReader(stdout), &wrapper)))
	sandboxInit, err := unix.PidfdOpen(parentOf(t, wrapper), 0)
	must(t, err)
	defer func() { must(t, unix.Close(sandboxInit)) }()
	must(t, host.Process.Kill())
	_ = host.Wait() // It reports the kill.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(sandboxInit), Events: unix.POLLIN}}, int(patience.Milliseconds()))
	}
	must(t, second(os.Stat(filepath.Join(dir, "stopped"))))
}

func TestLaunchFromADeletedDirectory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gone")
	must(t, os.Mkdir(dir, 0o700))
	t.Chdir(dir)
	must(t, os.Remove(dir))
	address, _ := echo(t, "tcp", "127.0.0.1:0")
	launch(t, confined(t, sandbox.Policy{Connect: []string{address}})).expect(t, "dial", "tcp "+address, "ping")
}
