//go:build !goplugin_portable

package process

import (
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// hostReaper serves all of this host's children.
var hostReaper reaper

// reaper collects the orphans that end while the child that they descend from still runs. It
// wakes on SIGCHLD, since a wait for each child's process group would hold a thread for each.
type reaper struct {
	mu     sync.Mutex
	groups map[*orphans]bool
	// signals is nil while there is no group.
	signals chan os.Signal
}

func (r *reaper) add(o *orphans) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.signals == nil {
		r.groups, r.signals = map[*orphans]bool{}, make(chan os.Signal, 1)
		signal.Notify(r.signals, syscall.SIGCHLD)
		go r.run(r.signals)
	}
	r.groups[o] = true
	o.reap(syscall.WNOHANG) // An orphan may have ended already.
}

// remove returns when the reaper has stopped touching the group.
func (r *reaper) remove(o *orphans) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.groups, o)
	if len(r.groups) == 0 && r.signals != nil {
		signal.Stop(r.signals)
		close(r.signals)
		r.signals = nil
	}
}

func (r *reaper) run(signals <-chan os.Signal) {
	for range signals {
		r.mu.Lock()
		if hasZombies() {
			for o := range r.groups {
				o.reap(syscall.WNOHANG)
			}
		}
		r.mu.Unlock()
	}
}

// hasZombies reports whether any child of the host's has ended, and reaps none.
func hasZombies() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0
}
