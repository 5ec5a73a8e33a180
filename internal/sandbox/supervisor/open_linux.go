//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
)

// machineFacts are the files of /proc in which programs look for the machine's size and load.
var machineFacts = []string{"cpuinfo", "stat", "meminfo", "loadavg", "uptime", "version"}

// open supplies the few files that neither a mount nor Landlock can, and explains refusals.
// Landlock decides on every call that proceeds, so nothing rests on the path that is read here.
func (s *Supervisor) open(c *call, pathIndex int) (int, error) {
	path, err := c.text(pathIndex)
	if err != nil {
		return 0, errProceed
	}
	flags, mode := c.integer(pathIndex+1), uint32(c.Args[pathIndex+2])
	reads := onlyReads(flags)
	content, supplied := s.config.Supplied[path]
	inProc, isInProc := strings.CutPrefix(path, "/proc/")
	shared, isShared := s.sharedName(path)
	var fd int
	switch {
	case supplied && reads:
		fd, err = fileWith(content)
	case isShared:
		fd, err = s.openShared(shared, flags, mode)
	case isInProc && reads && slices.Contains(machineFacts, inProc):
		fd, err = openIn(s.config.Proc, inProc, unix.O_RDONLY, 0)
	case isInProc && reads && !s.config.Namespaces:
		fd, err = s.openOwnProc(c, inProc)
	case isInProc:
		return 0, errProceed
	default:
		return 0, s.explain(c, path, flags)
	}
	if err != nil {
		return 0, err
	}
	defer closeFD(fd)
	return c.give(fd, anySlot, flags)
}

func onlyReads(flags int) bool {
	return flags&(unix.O_ACCMODE|unix.O_TRUNC|unix.O_CREAT) == unix.O_RDONLY
}

func fileWith(content string) (int, error) {
	fd, err := unix.MemfdCreate("sandbox", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, err
	}
	if _, err := unix.Pwrite(fd, []byte(content), 0); err != nil {
		closeFD(fd)
		return 0, err
	}
	return fd, nil
}

// openIn opens one name in a directory. It follows no link, and waits for no pipe.
func openIn(dir *os.File, name string, flags int, mode uint32) (fd int, _ error) {
	flags |= unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	err := withFD(dir, func(dir int) (err error) {
		fd, err = unix.Openat(dir, name, flags, mode)
		return err
	})
	return fd, err
}

// sharedName returns the name of a file in the plugin's own /dev/shm, unless a mount provides that.
func (s *Supervisor) sharedName(path string) (string, bool) {
	name, found := strings.CutPrefix(path, "/dev/shm/")
	simple := name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
	return name, found && simple && s.config.SharedMemory != nil && !s.config.Access(path).Read
}

func (s *Supervisor) openShared(name string, flags int, mode uint32) (int, error) {
	const passed = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC | unix.O_APPEND
	return openIn(s.config.SharedMemory, name, flags&passed, mode&0o777)
}

// link and unlink act within the plugin's own /dev/shm. Landlock decides on any other path.
func (s *Supervisor) link(c *call, fromIndex, toIndex int) (int, error) {
	fromPath, _ := c.text(fromIndex) // The kernel reports a bad path.
	toPath, _ := c.text(toIndex)
	from, fromShared := s.sharedName(fromPath)
	to, toShared := s.sharedName(toPath)
	if !fromShared || !toShared {
		return 0, errProceed
	}
	return 0, withFD(s.config.SharedMemory, func(dir int) error { return unix.Linkat(dir, from, dir, to, 0) })
}

func (s *Supervisor) unlink(c *call, pathIndex, flags int) (int, error) {
	path, _ := c.text(pathIndex) // The kernel reports a bad path.
	name, shared := s.sharedName(path)
	if !shared {
		return 0, errProceed
	}
	return 0, withFD(s.config.SharedMemory, func(dir int) error { return unix.Unlinkat(dir, name, flags) })
}

// procEntry matches a file that describes one process or thread. It leaves out the directories
// below, such as net, which describes the machine.
var procEntry = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(self|thread-self|[0-9]{1,9})/((?:task/[0-9]+/)?[a-z_]+)/?$`)
})

// openOwnProc opens a file of /proc for reading, if the file describes a process of the sandbox.
// Landlock could grant that only for the processes that exist when the sandbox is built.
func (s *Supervisor) openOwnProc(c *call, name string) (int, error) {
	match := procEntry().FindStringSubmatch(name)
	if match == nil {
		return 0, errProceed
	}
	pid, err := strconv.Atoi(match[1])
	named := err == nil
	if match[1] == "self" {
		pid = family.Leader(int(c.Thread))
	} else if !named {
		pid = int(c.Thread)
	}
	// The directory is opened before the check, and goes on meaning that process afterwards.
	dir, err := os.OpenFile(family.Dir(pid), unix.O_PATH, 0)
	if err != nil {
		return 0, errProceed
	}
	defer discard(dir)
	if named && !s.owns(pid) || c.stillWaits() != nil {
		return 0, errProceed
	}
	fd, err := openIn(dir, match[2], unix.O_RDONLY, 0)
	if errors.Is(err, unix.ELOOP) {
		return 0, errProceed // Landlock decides on the target of a link such as exe.
	}
	return fd, err
}
