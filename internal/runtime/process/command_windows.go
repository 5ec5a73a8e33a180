package process

import "syscall"

// checkAttributes accepts everything, since the job object holds a child whatever its attributes.
func checkAttributes(*syscall.SysProcAttr) error { return nil }

// handOver has nothing to do: a command has no Credential here.
func (*attempt) handOver() error { return nil }

func otherUser(*syscall.SysProcAttr) (uid uint32, chosen bool) { return 0, false }

func hasOwnRoot(*syscall.SysProcAttr) bool { return false }
