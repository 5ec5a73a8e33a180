//go:build unix

package process

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// NewOutputPipe returns a pipe whose read end has deadlines, as [Drain] needs.
func NewOutputPipe() (r, w *os.File, err error) { return newPipe() }

// newPipe keeps clear of descriptors 0 to 2, which are free if the host has closed its standard
// streams. Whatever the host still logged to descriptor 2 would otherwise go into the pipe.
func newPipe() (r, w *os.File, err error) {
	r, w, err = os.Pipe()
	if err != nil || !isStandard(r) && !isStandard(w) {
		return r, w, err
	}
	defer closeAll(r, w) // Until then they fill the low numbers.
	return newPipe()
}

// isStandard avoids [os.File.Fd], which would turn the file's deadlines off.
func isStandard(file *os.File) (standard bool) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { standard = fd <= 2 }) // The file is open.
	}
	return standard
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
