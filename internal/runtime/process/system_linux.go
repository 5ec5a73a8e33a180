//go:build !goplugin_portable

package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// stopWithParent covers the child from its first instruction. Unless the host has
// chosen another, the signal is one that can be caught, so that a plugin gets to clean up.
func stopWithParent(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = cmp.Or(attr.Pdeathsig, syscall.SIGTERM)
}

// signalOnClose has the kernel signal a process group when the write end of a pipe
// closes, provided that some process still holds r, the read end.
func signalOnClose(r *os.File, group int, signal syscall.Signal) {
	fd := r.Fd()
	// None of these can fail on a pipe while the group exists.
	_, _ = unix.FcntlInt(fd, unix.F_SETOWN, -group)
	_, _ = unix.FcntlInt(fd, unix.F_SETSIG, int(signal))
	_, _ = unix.FcntlInt(fd, unix.F_SETFL, unix.O_ASYNC)
}

// ignoresInterrupt reports whether SIGINT would be lost on a process.
func ignoresInterrupt(pid int) bool {
	status, err := os.ReadFile(procPath(pid, "status"))
	_, rest, found := strings.Cut(string(status), "\nSigIgn:")
	var ignored uint64
	if _, scanErr := fmt.Sscanf(rest, "%x", &ignored); err != nil || !found || scanErr != nil {
		return false
	}
	return ignored&(1<<(syscall.SIGINT-1)) != 0
}

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// hostIDs translates a credential, which is in the terms of the child's user namespace, into the host's.
func hostIDs(attr *syscall.SysProcAttr) (uid, gid int) {
	return hostID(int(attr.Credential.Uid), attr.UidMappings), hostID(int(attr.Credential.Gid), attr.GidMappings)
}

func hostID(id int, mappings []syscall.SysProcIDMap) int {
	for _, m := range mappings {
		if offset := id - m.ContainerID; offset >= 0 && offset < m.Size {
			return m.HostID + offset
		}
	}
	return id
}

// outputPipe gives a child that outlives the host a named pipe, which the next host can reopen.
func outputPipe(config Config, name string) (r, w *os.File, err error) {
	if !config.Outlive || config.StateDir == "" {
		return newPipe()
	}
	path := filepath.Join(config.StateDir, name)
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	if err := os.Chmod(path, 0o600); err != nil { // The umask may have taken the owner's rights.
		return nil, nil, err
	}
	r, err = openPipe(path)
	if err != nil {
		return nil, nil, err
	}
	w, err = os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		closeAll(r)
		return nil, nil, err
	}
	return r, w, nil
}

func openPipe(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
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
