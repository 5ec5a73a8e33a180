//go:build unix

package process

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// guardScript waits for the end of its input, which is the lifeline.
const guardScript = `read -r _; kill -s TERM -- "-$1" && sleep 1; kill -s KILL -- "-$1"; [ -z "$2" ] || rm -rf -- "$2"`

// tree is a process group, in a session of its own. That keeps a terminal's Ctrl-C from
// the child, and makes a prompt on /dev/tty fail where a background group would be stopped.
type tree struct {
	group int
	// lifeline is the write end of a pipe, held only so that the host's death closes it.
	lifeline *os.File
	watchdog *exec.Cmd
}

func (t *tree) start(cmd *exec.Cmd, outlive bool) error {
	// A session is a process group too, and has no terminal. Asking for those again would fail.
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Noctty = true, false, false
	if !outlive {
		stopWithParent(cmd.SysProcAttr)
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		defer closeAll(r)
		t.lifeline = w
		cmd.Env = append(cmd.Env, handshake.EnvLifeline+"="+lifelineID(inherit(cmd, r), int(r.Fd())))
	}
	if err := cmd.Start(); err != nil {
		t.release()
		return err
	}
	t.group = cmd.Process.Pid
	return nil
}

// The signals fail only if the group is already gone.
func (t *tree) kill()      { _ = syscall.Kill(-t.group, syscall.SIGKILL) }
func (t *tree) interrupt() { _ = syscall.Kill(-t.group, syscall.SIGINT) }

// guard gives the job of watching the lifeline to a shell. Without one, only the parent-death signal is left.
func (t *tree) guard(dir string) {
	if t.lifeline == nil {
		return
	}
	cmd := exec.Command("/bin/sh", "-c", guardScript, "goplugin-guard", strconv.Itoa(t.group), dir)
	cmd.Env, cmd.Dir = []string{"PATH=/usr/bin:/bin"}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The command keeps this pipe open until it is waited for.
	if _, err := cmd.StdinPipe(); err == nil && cmd.Start() == nil {
		t.watchdog = cmd
	}
}

func (t *tree) release() {
	if t.watchdog != nil {
		_ = t.watchdog.Process.Kill()
		_ = t.watchdog.Wait() // It reports the kill.
	}
	closeAll(t.lifeline)
}

// inherit passes a file to the child and returns its descriptor there.
func inherit(cmd *exec.Cmd, file *os.File) int {
	cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	return 2 + len(cmd.ExtraFiles)
}

// lifelineID includes the inode, since a wrapper may close the descriptor and leave its number to another file.
func lifelineID(childFD, fd int) string {
	var stat syscall.Stat_t
	if syscall.Fstat(fd, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFIFO {
		return ""
	}
	return fmt.Sprintf("%d:%d", childFD, stat.Ino)
}
