//go:build unix

package process

import (
	"errors"
	"fmt"
	"syscall"
)

func checkAttributes(attr *syscall.SysProcAttr) error {
	switch {
	case attr.Foreground || attr.Setpgid && attr.Pgid != 0:
		return errors.New("set Foreground or Pgid, but a plugin needs a session of its own, so that its descendants can be ended with it")
	case isTraced(attr):
		return errors.New("set Ptrace, which would leave the plugin stopped; start the plugin in a debugger, and attach to it")
	}
	return nil
}

// handOver prepares for a child that runs as another user. It must come after the last
// write to the state directory, where that user could otherwise plant a link.
func (a *attempt) handOver() error {
	if a.cmd.SysProcAttr.Credential == nil {
		return nil
	}
	uid, gid := hostIDs(a.cmd.SysProcAttr)
	for _, pipe := range a.pipes {
		// Only a pipe's owner can open it again as /dev/stderr, as scripts do. Inherited
		// descriptors work for anyone, so a host that may not give files away can go on.
		_ = pipe.Chown(uid, gid)
	}
	if a.RunAs == nil {
		return nil
	}
	if err := a.RunAs(uid, gid); err != nil {
		return fmt.Errorf("prepare to run as user %d: %w", uid, err)
	}
	return nil
}

// otherUser returns the user that a command runs as, if the host chose one.
func otherUser(attr *syscall.SysProcAttr) (uid uint32, chosen bool) {
	if attr.Credential == nil {
		return 0, false
	}
	return attr.Credential.Uid, true
}

// hasOwnRoot reports whether the command's paths mean other files than they do to the host.
func hasOwnRoot(attr *syscall.SysProcAttr) bool { return attr.Chroot != "" }
