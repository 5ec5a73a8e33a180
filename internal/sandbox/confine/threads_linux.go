//go:build linux && (amd64 || arm64)

package confine

import "golang.org/x/sys/unix"

// maxSpareThreads bounds the threads that are kept for the host.
const maxSpareThreads = 1024

// threadShare keeps a quarter of RLIMIT_NPROC from the plugin. The kernel counts all the threads of
// a user together, and compares the count with the limit of whoever starts another. So a plugin
// that leaks threads meets its own limit while the host can still start some.
type threadShare struct {
	m     *image
	host  unix.Rlimit
	share uint64
}

func planThreads(m *image) threadShare {
	t := threadShare{m: m, host: unix.Rlimit{Cur: unix.RLIM_INFINITY}}
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &t.host) // After a failure there is no limit to share.
	t.share = t.host.Cur - min(t.host.Cur/4, maxSpareThreads)
	return t
}

// lower comes before the start of init, since a user namespace keeps the limit of its maker.
func (t threadShare) lower() { t.set(unix.Rlimit{Cur: t.share, Max: t.host.Max}) }

// restore is for the trampoline, whose runtime may need another thread.
func (t threadShare) restore() { t.set(t.host) }

// fix leaves the plugin no way to raise its limit.
func (t threadShare) fix() { t.set(unix.Rlimit{Cur: t.share, Max: t.share}) }

func (t threadShare) set(limit unix.Rlimit) {
	if t.host.Cur != unix.RLIM_INFINITY {
		t.m.doing("limit the plugin's threads")
		t.m.call(unix.SYS_PRLIMIT64, zero, num(unix.RLIMIT_NPROC), t.m.data(bytesOf(limit)), zero)
	}
}
