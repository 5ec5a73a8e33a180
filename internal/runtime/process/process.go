// Package process runs a child so that its output is never lost, its exit is noticed
// at once, and its descendants end when the child ends or the host dies.
package process

import (
	"os"
	"os/exec"
	"sync"
)

// Exit is how a child ended.
type Exit struct {
	// Code is -1 if a signal ended the child.
	Code   int
	Signal os.Signal
	// Unknown means that the status was lost, because the host ignores SIGCHLD or
	// reaps children that are not its own. Code is then -1, and is no sign of a failure.
	Unknown bool
	// Forced means that [Process.Interrupt] had no way to ask, and ended the child outright. That happens only on Windows.
	Forced bool
	// Reason is set if a limit ended the child, which the status alone would not show.
	Reason string
}

// unknownExit stands for a status that was lost.
var unknownExit = Exit{Code: -1, Unknown: true}

// Process is a running child.
type Process struct {
	cmd    *exec.Cmd
	pid    int
	output *Output
	done   chan struct{}
	exit   Exit
	// input is the host's end of a pipe to the child's stdin. Most children have none.
	input *os.File

	mu    sync.Mutex
	tree  tree
	ended bool
}

func (p *Process) wait() {
	awaitExit(p.cmd.Process)
	// The pipes are ours, so this does not wait for a grandchild that holds them.
	_ = p.cmd.Wait() // The state says it all.
	p.mu.Lock()
	p.tree.kill()
	p.tree.release()
	p.ended = true
	p.mu.Unlock()
	p.exit = p.tree.reap(p.cmd)
	p.tree.unguard()
	closeAll(p.input)
	p.output.Close()
	close(p.done)
}

// PID returns the child's process id.
func (p *Process) PID() int { return p.pid }

// Done is closed once the child has ended, its descendants are killed and its output is delivered.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit is valid after Done.
func (p *Process) Exit() Exit { return p.exit }

// Kill ends the child and its descendants.
func (p *Process) Kill() {
	p.whileRunning(p.tree.kill)
}

// Interrupt sends the child's tree SIGINT, or Ctrl-Break on Windows: see [Config.Interruptible].
func (p *Process) Interrupt() { p.whileRunning(p.tree.interrupt) }

// Abandon stops reading the output of a child that outlives the host. The child is still reaped.
func (p *Process) Abandon() { p.output.Close() }

// whileRunning keeps signals away from a process id that may have been reused.
func (p *Process) whileRunning(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended {
		do()
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // Nothing was written, and a nil file is harmless.
	}
}
