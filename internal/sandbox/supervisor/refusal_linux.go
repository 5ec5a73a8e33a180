//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// refuseProcess answers a call that would start a process, in a sandbox that allows none.
func (s *Supervisor) refuseProcess(*call) (int, error) {
	s.log.Once("Subprocesses", "the sandbox refused a subprocess", "grant", "Subprocesses")
	return 0, unix.EPERM
}

// mayRead answers the question whether a file can be read as an open would. Landlock does not check
// that question, and git gives up on a file that seems readable and then is missing. The answer
// grants nothing.
func (s *Supervisor) mayRead(c *call, pathIndex int) (int, error) {
	path, err := c.text(pathIndex)
	_, supplied := s.config.Supplied[path]
	if err != nil || supplied || strings.HasPrefix(path, "/proc/") || strings.HasPrefix(path, "/dev/shm") {
		return 0, errProceed
	}
	return 0, s.explain(c, path, unix.O_RDONLY)
}

// explain logs the grant that an open lacks. Without namespaces, it also makes a file outside the
// grants appear not to exist, since programs pass over a missing file where a forbidden one is fatal.
func (s *Supervisor) explain(c *call, path string, flags int) error {
	if s.config.Namespaces && isRoutine(filepath.Clean(path)) {
		return errProceed // There is nothing to log, and the mounts decide what exists.
	}
	if !filepath.IsAbs(path) {
		dir, err := os.Readlink(c.proc("cwd"))
		if err != nil {
			return errProceed
		}
		path = dir + "/" + path
	}
	where, exists := locatePath(path)
	if !exists && flags&unix.O_CREAT != 0 {
		path = filepath.Dir(path)
		where, _ = locatePath(path)
	}
	reads, access := onlyReads(flags), s.config.Access(where)
	granted := access.Write || reads && (access.Read || access.Leads)
	if where == "" || granted && (where == path || !s.hidesLink(c, path)) || passesThroughProc(path) {
		return errProceed
	}
	// A grant of the target alone would leave out a link that leads there. A link within a grant may
	// be the plugin's own, and must not hide its target from whoever reads the log.
	spelt := filepath.Clean(path)
	if !isRoutine(where) && !strings.Contains(path, "..") && !s.config.Access(spelt).Read {
		where = spelt
	}
	if reads {
		s.refuseFile(where, "Read")
	} else if !strings.Contains(path+"/", "/__pycache__/") {
		s.refuseFile(where, "Write")
	}
	if access.Read || s.config.Namespaces {
		return errProceed
	}
	return unix.ENOENT
}

// hidesLink reports whether a path that leads somewhere for the host leads nowhere for the plugin.
func (s *Supervisor) hidesLink(c *call, path string) bool {
	if !s.config.Namespaces {
		return false
	}
	fd, err := c.resolve(unix.AT_FDCWD, path, true)
	if err == nil {
		closeFD(fd)
	}
	// The error is the same if the caller has been killed meanwhile.
	return errors.Is(err, unix.ENOENT) && c.stillWaits() == nil
}

// locatePath returns where a path leads for the host.
func locatePath(path string) (where string, exists bool) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer closeFD(fd)
	return locate(fd), true
}

// passesThroughProc recognises a path such as /dev/stderr, which leads elsewhere for the plugin.
func passesThroughProc(path string) bool {
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer closeFD(root)
	fd, err := walk(root, root, path, true)
	if err == nil {
		closeFD(fd)
	}
	return errors.Is(err, errProcLink)
}

// routinePaths begin the paths that runtimes and the C library try by themselves, and do without.
var routinePaths = []string{
	"/sys/", "/proc/", "/dev/tty", "/dev/shm", "/usr/share/locale/", "/etc/locale.alias", "/etc/nsswitch.conf",
	"/etc/host.conf", "/etc/gai.conf", "/etc/passwd", "/etc/group", "/run/nscd/", "/run/systemd/",
}

func isRoutine(path string) bool {
	// Each build of OpenSSL looks for this file in a directory of its own.
	if filepath.Base(path) == "openssl.cnf" {
		return true
	}
	return slices.ContainsFunc(routinePaths, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// refuseFile logs a path, with the field of the policy that would grant the access.
func (s *Supervisor) refuseFile(path, field string) {
	if path != "" && !isRoutine(path) {
		s.log.Once(field+path, "the sandbox refused a file", "path", path, "grant", field)
	}
}
