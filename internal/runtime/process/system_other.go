//go:build !linux

package process

import (
	"os"
	"os/exec"
	"syscall"
)

// stopWithParent has no equivalent here: the lifeline, the guard or the job does the work.
func stopWithParent(*syscall.SysProcAttr) {}

// pin can only hash the file before its path is run.
func pin(cmd *exec.Cmd, digest []byte) error {
	file, err := openExecutable(cmd.Path)
	if err != nil {
		return err
	}
	defer closeAll(file)
	return verify(file, digest)
}

func outputPipe(Config, string) (r, w *os.File, err error) { return os.Pipe() }

// Reopen returns nil: only on Linux can a later host read a child's output.
func Reopen(string, Sink, Sink) *Output { return nil }
