//go:build linux && (amd64 || arm64)

package supervisor

import (
	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
)

// These calls come to the supervisor only where there is no PID namespace. Each names its target in
// a register, which the plugin cannot change once the call has begun, so the call may proceed.

// ioprioProcess is IOPRIO_WHO_PROCESS.
const ioprioProcess = 1

// owns reports whether a process or a thread is the plugin's. Init adopts every orphan of the
// sandbox, and is not the plugin's itself.
func (s *Supervisor) owns(pid int) bool { return family.Descends(pid, s.config.Init) }

// ownsGroup relies on the plugin's sessions, and so its groups, having no member from outside.
func (s *Supervisor) ownsGroup(group int) bool {
	for pending := family.Children(s.config.Init); len(pending) > 0; pending = pending[1:] {
		if found, err := unix.Getpgid(pending[0]); err == nil && found == group {
			return true
		}
		pending = append(pending, family.Children(pending[0])...)
	}
	return false
}

// reachProcess answers a call whose first argument is a process, or a group if it is negative.
func (s *Supervisor) reachProcess(c *call) (int, error) {
	return 0, s.reach(c.integer(0))
}

func (s *Supervisor) reach(target int) error {
	if target == 0 || target > 0 && s.owns(target) || target < -1 && s.ownsGroup(-target) {
		return errProceed
	}
	return unix.ESRCH // As in a PID namespace, no other process exists for the plugin.
}

// setPriority takes the value by which the call names a process. The next value names a group,
// and the value after that all the processes of a user.
func (s *Supervisor) setPriority(c *call, process int) (int, error) {
	switch which, who := c.integer(0), c.integer(1); {
	case who >= 0 && which == process:
		return 0, s.reach(who)
	case who >= 0 && which == process+1:
		return 0, s.reach(-who)
	}
	return 0, unix.EPERM
}

// changeGroup refuses once init has ended. The trampoline then kills group after group, and a
// process that could still leave its group could stay ahead of that for ever.
func (s *Supervisor) changeGroup(c *call) (int, error) {
	if !s.owns(int(c.Thread)) {
		return 0, unix.EPERM
	}
	return 0, errProceed
}
