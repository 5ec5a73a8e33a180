package process

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/goplugin/goplugin/internal/runtime/private"
)

func checkAttributes(attr *syscall.SysProcAttr) error {
	switch {
	case attr.CreationFlags&(windows.CREATE_SUSPENDED|windows.DEBUG_PROCESS|windows.DEBUG_ONLY_THIS_PROCESS) != 0:
		return errors.New("set a creation flag that would leave the plugin stopped; start the plugin in a debugger, and attach to it")
	case attr.NoInheritHandles:
		return errors.New("set NoInheritHandles, but the plugin must inherit the pipes for its handshake and its logs; it inherits no other handle")
	}
	return nil
}

// handOver prepares for a child that runs with a token of its own, which may be another user's.
func (a *attempt) handOver() error {
	if a.cmd.SysProcAttr.Token == 0 || a.StateDir == "" {
		return nil
	}
	if err := private.Admit(a.StateDir, windows.Token(a.cmd.SysProcAttr.Token)); err != nil {
		return fmt.Errorf("open the socket directory to the user of SysProcAttr.Token: %w", err)
	}
	return nil
}

func otherUser(*syscall.SysProcAttr) (uid uint32, chosen bool) { return 0, false }

func hasOwnRoot(*syscall.SysProcAttr) bool { return false }
