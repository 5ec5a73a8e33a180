package supervisor

import "golang.org/x/sys/unix"

// These are the calls that newer architectures have dropped.
var (
	olderOpenCalls   = []uint32{unix.SYS_OPEN}
	olderLinkCalls   = []uint32{unix.SYS_LINK, unix.SYS_UNLINK}
	olderAccessCalls = []uint32{unix.SYS_ACCESS}
	olderHandlers    = map[uint32]handler{
		unix.SYS_OPEN:   func(s *Supervisor, c *call) (int, error) { return s.open(c, 0) },
		unix.SYS_ACCESS: func(s *Supervisor, c *call) (int, error) { return s.mayRead(c, 0) },
		unix.SYS_FORK:   (*Supervisor).refuseProcess,
		unix.SYS_VFORK:  (*Supervisor).refuseProcess,
		unix.SYS_LINK:   func(s *Supervisor, c *call) (int, error) { return s.link(c, 0, 1) },
		unix.SYS_UNLINK: func(s *Supervisor, c *call) (int, error) { return s.unlink(c, 0, 0) },
	}
	olderFileOperations = map[uint32]fileOperation{
		unix.SYS_CHMOD:     {form: byPath, do: changeMode},
		unix.SYS_CHOWN:     {form: byPath, do: changeOwner},
		unix.SYS_LCHOWN:    {form: byLink, do: changeOwner},
		unix.SYS_UTIME:     {form: byPath, do: changeTimes(0)},
		unix.SYS_UTIMES:    {form: byPath, do: changeTimes(1000)},
		unix.SYS_FUTIMESAT: {form: byDirectory, do: changeTimes(1000)},
	}
)
