//go:build !goplugin_portable

package process

import (
	"os/exec"
	"runtime"
	"sync"
	"time"
)

// forkPatience is how long one fork may hold up the others, as it would on a dead file system.
const forkPatience = time.Second

// forker is a thread from which children are started. Linux sends the parent-death signal when the thread that
// forked ends, and any goroutine can end the thread that it runs on. So a forker keeps its thread to
// itself until its last child has ended. All children share one forker, unless that one gets stuck.
type forker struct {
	jobs chan func()
	// abandoned is closed when a fork has outlasted forkPatience. The forker then gets no new children.
	abandoned chan struct{}
	// children includes those that wait for their turn. It is guarded by the lock of forkers.
	children int
}

var forkers struct {
	sync.Mutex
	current *forker
}

// startFromLastingThread starts a command. Unless that fails, call release once the child has ended.
func startFromLastingThread(cmd *exec.Cmd) (release func(), err error) {
	for result := make(chan error, 1); ; {
		f := joinForker()
		select {
		case f.jobs <- func() { result <- cmd.Start() }:
		case <-f.abandoned:
			f.leave()
			continue
		}
		stuck := time.AfterFunc(forkPatience, f.abandon)
		err := <-result
		stuck.Stop()
		if err != nil {
			f.leave()
			return nil, err
		}
		return f.leave, nil
	}
}

func joinForker() *forker {
	forkers.Lock()
	defer forkers.Unlock()
	if forkers.current == nil {
		forkers.current = &forker{jobs: make(chan func()), abandoned: make(chan struct{})}
		go forkers.current.run()
	}
	forkers.current.children++
	return forkers.current
}

func (f *forker) run() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for job := range f.jobs {
		job()
	}
}

func (f *forker) abandon() {
	forkers.Lock()
	defer forkers.Unlock()
	if forkers.current == f {
		forkers.current = nil
		close(f.abandoned)
	}
}

func (f *forker) leave() {
	forkers.Lock()
	defer forkers.Unlock()
	f.children--
	if f.children > 0 {
		return
	}
	if forkers.current == f {
		forkers.current = nil
	}
	close(f.jobs)
}
