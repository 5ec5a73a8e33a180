//go:build unix

package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// guardPatience bounds a write to a shell that has stopped reading. The shell is then replaced.
	guardPatience = time.Second
	// guardRespawn is the least time between two shells, in case each one dies at once.
	guardRespawn = 100 * time.Millisecond
	// noChild stands in an entry for a child that has not been started yet.
	noChild = "-"
)

// errNoShell means that this system cannot run a guard at all.
var errNoShell = errors.New("the system has no shell")

// hostGuard serves all of this host's children.
var hostGuard = &guard{shells: []string{"/bin/sh", "sh"}}

// guard ends the host's children and removes their directories once the host has died, in
// whatever state the children are. The work is done by a shell, which runs [guardScript] for
// as long as there is a child to guard.
type guard struct {
	// shells are the programs to try, in order.
	shells []string

	mu sync.Mutex
	// wards holds a child in each slot that is in use, and nil in the others.
	wards []*ward
	shell *shell
}

// ward is one child in a guard's care.
type ward struct {
	guard *guard
	slot  int
	// child and dir are the fields of a line of [guardScript]'s input.
	child, dir string
}

// shell is one process that runs [guardScript].
type shell struct {
	// process is nil once the shell has been reaped.
	process *os.Process
	// input is held by the host alone, so that the host's death closes it.
	input *os.File
	// dismissed is closed when no child is left, and ended when the shell is gone as well.
	dismissed, ended chan struct{}
}

// add puts a directory, which is absolute or empty, in the guard's care.
func (g *guard) add(dir string) (*ward, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shell == nil {
		if err := g.startShell(); err != nil {
			return nil, err
		}
	}
	w := &ward{guard: g, slot: slices.Index(g.wards, nil), child: noChild, dir: escapePath(dir)}
	if w.slot < 0 {
		w.slot, g.wards = len(g.wards), append(g.wards, nil)
	}
	g.wards[w.slot] = w
	g.shell.send(w)
	return w, nil
}

// identify tells the guard how to find the child.
func (w *ward) identify(child string) {
	w.guard.mu.Lock()
	defer w.guard.mu.Unlock()
	w.child = child
	w.guard.shell.send(w)
}

// remove takes the child out of the guard's care. After the last child, it waits for the shell to end.
func (w *ward) remove() {
	if last := w.vacate(); last != nil {
		<-last.ended
	}
}

// vacate frees the slot. If no other slot is in use, it kills the shell and returns it.
func (w *ward) vacate() *shell {
	g := w.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wards[w.slot], w.child, w.dir = nil, noChild, ""
	g.shell.send(w)
	if slices.ContainsFunc(g.wards, func(other *ward) bool { return other != nil }) {
		return nil
	}
	last := g.shell
	g.wards, g.shell = nil, nil
	last.kill()
	close(last.dismissed)
	return last
}

// startShell starts a shell and tells it of every ward. The caller holds the lock.
func (g *guard) startShell() error {
	r, w, err := newPipe()
	if err != nil {
		return err
	}
	defer closeAll(r)
	process, err := g.spawn(r)
	if err != nil {
		closeAll(w)
		return err
	}
	g.shell = &shell{process: process, input: w, dismissed: make(chan struct{}), ended: make(chan struct{})}
	go g.keepAlive(g.shell)
	for _, ward := range g.wards {
		if ward != nil {
			g.shell.send(ward)
		}
	}
	return nil
}

func (g *guard) spawn(input *os.File) (*os.Process, error) {
	attr := &os.ProcAttr{
		Dir: "/",
		// In the environment, the script does not clutter a list of processes.
		Env: []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH"), "SCRIPT=" + guardScript},
		// Writes to the pipe's read end fail, which discards the output without needing /dev/null.
		Files: withoutStrays([]*os.File{input, input, input}, 0),
		// A signal to the host's process group, or from its terminal, must not reach the guard.
		Sys: &syscall.SysProcAttr{Setsid: true},
	}
	for _, name := range g.shells {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		process, err := os.StartProcess(path, []string{"sh", "-c", `eval "$SCRIPT"`, "goplugin-guard"}, attr)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !isWrongFormat(err) {
			return process, err
		}
	}
	return nil, errNoShell
}

// keepAlive reaps a shell, and replaces it for as long as it is the guard's current one.
func (g *guard) keepAlive(s *shell) {
	defer close(s.ended)
	pause := time.NewTimer(guardRespawn)
	defer pause.Stop()
	awaitExit(s.process)
	_, _ = s.process.Wait() // It fails only if the host has reaped the shell itself.
	g.mu.Lock()
	_ = s.process.Release() // This frees the handle after a failed Wait.
	closeAll(s.input)
	s.process = nil
	g.mu.Unlock()
	for {
		select {
		case <-s.dismissed:
			return
		case <-pause.C:
		}
		if g.replace(s) {
			return
		}
		pause.Reset(guardRespawn)
	}
}

// replace reports whether there is nothing more to do about a shell that has died.
func (g *guard) replace(dead *shell) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.shell != dead || g.startShell() == nil
}

// send kills a shell that does not take the entry, since its replacement is told of every ward.
// The caller holds the guard's lock.
func (s *shell) send(w *ward) {
	_ = s.input.SetWriteDeadline(time.Now().Add(guardPatience)) // The write reports a closed pipe.
	if _, err := fmt.Fprintln(s.input, w.slot+1, w.child, w.dir); err != nil {
		s.kill()
	}
}

// kill must be called with the guard's lock held.
func (s *shell) kill() {
	if s.process != nil {
		_ = s.process.Kill() // It fails only if the shell has ended.
	}
}
