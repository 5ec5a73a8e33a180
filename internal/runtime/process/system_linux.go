package process

import (
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// stopWithParent covers the child from its first instruction. The signal can be
// caught, so that a plugin gets to clean up.
func stopWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGTERM }

// pin makes cmd run a sealed copy of its file, after hashing that copy. Neither
// a rename nor a write can then come between the check and the exec.
func pin(cmd *exec.Cmd, digest []byte) error {
	file, err := openExecutable(cmd.Path)
	if err != nil {
		return err
	}
	// Where policy forbids executable memory files, the open file still defeats a rename.
	if sealed, err := sealedCopy(file); err == nil {
		closeAll(file)
		file = sealed
	}
	cmd.Path = "/proc/self/fd/" + strconv.Itoa(inherit(cmd, file))
	return verify(io.NewSectionReader(file, 0, math.MaxInt64), digest)
}

func sealedCopy(file *os.File) (*os.File, error) {
	name := filepath.Base(file.Name())
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // Before Linux 6.3, every memory file is executable.
		fd, err = unix.MemfdCreate(name, flags)
	}
	if err != nil {
		return nil, err
	}
	sealed := os.NewFile(uintptr(fd), name)
	if _, err = io.Copy(sealed, file); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		closeAll(sealed)
		return nil, err
	}
	return sealed, nil
}

// outputPipe gives a child that outlives the host a named pipe, which the next host can reopen.
func outputPipe(config Config, name string) (r, w *os.File, err error) {
	if !config.Outlive || config.StateDir == "" {
		return os.Pipe()
	}
	path := filepath.Join(config.StateDir, name)
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	if r, err = openPipe(path); err != nil {
		return nil, nil, err
	}
	if w, err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
		closeAll(r)
		return nil, nil, err
	}
	return r, w, nil
}

func openPipe(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// Reopen resumes reading the output of a child that outlived its host. It returns nil if it cannot.
func Reopen(stateDir string, stdout, stderr Sink) *Output {
	var readers [2]*os.File
	for i, name := range streamNames {
		path := filepath.Join(stateDir, name)
		info, err := os.Lstat(path)
		if err == nil && info.Mode().Type() == os.ModeNamedPipe {
			readers[i], _ = openPipe(path) // Checked below.
		}
		if readers[i] == nil {
			closeAll(readers[:]...)
			return nil
		}
	}
	return copyOutput(readers, stdout, stderr)
}
