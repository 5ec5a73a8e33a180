//go:build linux && (amd64 || arm64)

package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on the links in one path.
const maxLinks = 40

var errProcLink = fmt.Errorf("the path leads through a link in /proc: %w", unix.EACCES)

func descriptorPath(fd int) string { return "/proc/self/" + descriptorName(fd) }

// locate returns the path of an open file, which has no links in it. For a file that is in no
// directory, such as a pipe, the result is empty.
func locate(fd int) string {
	path, _ := os.Readlink(descriptorPath(fd))
	if !strings.HasPrefix(path, "/") {
		return ""
	}
	return path
}

// ownDescriptor recognises the paths by which a process names one of its own open files.
func ownDescriptor(path string) (fd int, rest string, ok bool) {
	for _, prefix := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		if tail, found := strings.CutPrefix(path, prefix); found {
			number, rest, _ := strings.Cut(tail, "/")
			fd, err := strconv.ParseUint(number, 10, 31)
			return int(fd), strings.TrimLeft(rest, "/"), err == nil
		}
	}
	return 0, "", false
}

// resolve returns an O_PATH descriptor for the file that the plugin means by a directory and a
// path. An empty path means the directory itself.
func (c *call) resolve(dir int, path string, follow bool) (int, error) {
	if fd, rest, ok := ownDescriptor(path); ok && (follow || rest != "") {
		dir, path = fd, rest
	}
	root, err := c.openProc("root", unix.O_PATH)
	if err != nil {
		return 0, err
	}
	defer closeFD(root)
	if strings.HasPrefix(path, "/") {
		return walk(root, root, path, follow)
	}
	name := descriptorName(dir)
	if dir == unix.AT_FDCWD {
		name = "cwd"
	}
	start, err := c.openProc(name, unix.O_PATH)
	if errors.Is(err, unix.ENOENT) {
		return 0, unix.EBADF
	} else if err != nil {
		return 0, err
	}
	defer closeFD(start)
	return walk(root, start, path, follow)
}

// walk opens a path one name at a time, since systemd can take openat2 away. An absolute link
// starts again at root. The links in /proc are refused, because they would mean the host's files.
func walk(root, start int, path string, follow bool) (int, error) {
	current, err := unix.FcntlInt(uintptr(start), unix.F_DUPFD_CLOEXEC, 0)
	for followed := 0; err == nil && path != ""; {
		dir := current
		name, rest, inner := strings.Cut(path, "/")
		if name == "" {
			dir, name = root, "."
		}
		path = strings.TrimLeft(rest, "/")
		if inner && path == "" {
			path = "." // A slash at the end asks for a directory.
		}
		var next int
		var target string
		next, target, err = step(dir, name, follow || inner)
		switch {
		case err == nil && target == "":
			closeFD(current)
			current = next
			continue
		case err == nil && followed < maxLinks:
			followed++
			if inner {
				target += "/" + path
			}
			path = target
			continue
		}
		closeFD(current)
		return 0, cmp.Or(err, error(unix.ELOOP))
	}
	return current, err
}

// step returns either a descriptor for a name, or the target of a link that is to be followed.
func step(dir int, name string, follow bool) (fd int, target string, _ error) {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil || !follow || typeOf(fd) != unix.S_IFLNK {
		return fd, "", err
	}
	defer closeFD(fd)
	var system unix.Statfs_t
	if err := unix.Fstatfs(fd, &system); err != nil || system.Type == unix.PROC_SUPER_MAGIC {
		return 0, "", errProcLink
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", buffer)
	if err != nil || n == 0 {
		return 0, "", unix.ENOENT
	}
	return 0, string(buffer[:n]), nil
}

// typeOf returns the S_IFMT bits of an open file, or 0.
func typeOf(fd int) uint32 {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // A failure leaves no type.
	return stat.Mode & unix.S_IFMT
}
