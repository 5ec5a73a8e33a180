// Package process runs a child so that its output is never lost, its exit is
// noticed at once, and its whole tree ends with it or with the host.
package process

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// Config says how to start a child.
type Config struct {
	// Path is absolute: see [Resolve].
	Path      string
	Args, Env []string
	WorkDir   string
	// SHA256, if it is set, is the digest that the executable must have.
	SHA256 []byte
	// Outlive lets the child go on after the host ends.
	Outlive bool
	// StateDir is a private directory that lasts as long as the child.
	StateDir       string
	Stdout, Stderr Sink
}

// Exit is how a child ended.
type Exit struct {
	// Code is -1 if a signal ended the child.
	Code   int
	Signal os.Signal
}

// Process is a running child.
type Process struct {
	cmd    *exec.Cmd
	output *Output
	done   chan struct{}
	exit   Exit

	mu    sync.Mutex
	tree  tree
	ended bool
}

// Start runs the child. On failure nothing is left open.
func Start(config Config) (*Process, error) {
	p := &Process{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the parent-death signal when the thread that forked ends,
		// so no other goroutine may get the chance to end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.start(config)
		started <- err
		if err == nil {
			p.wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) start(config Config) error {
	// A file that this program has just written stays open in any child that it
	// forked meanwhile, until that child's exec.
	for delay := time.Millisecond; ; delay *= 2 {
		err := p.tryStart(config)
		if !errors.Is(err, syscall.ETXTBSY) || delay > 200*time.Millisecond {
			return explain(config.Path, err)
		}
		time.Sleep(delay)
	}
}

func (p *Process) tryStart(config Config) error {
	cmd := &exec.Cmd{Path: config.Path, Args: append([]string{config.Path}, config.Args...), Env: config.Env, Dir: config.WorkDir}
	// These are the child's ends, which the host must not keep.
	defer func() { closeAll(cmd.ExtraFiles...) }()
	if config.SHA256 != nil {
		if err := pin(cmd, config.SHA256); err != nil {
			return err
		}
	}
	var readers [2]*os.File
	for i, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		r, w, err := outputPipe(config, streamNames[i])
		if err != nil {
			closeAll(readers[:]...)
			return err
		}
		defer closeAll(w)
		readers[i], *stream = r, w
	}
	if err := p.tree.start(cmd, config.Outlive); err != nil {
		closeAll(readers[:]...)
		return err
	}
	p.cmd, p.output = cmd, copyOutput(readers, config.Stdout, config.Stderr)
	return nil
}

func (p *Process) wait() {
	// The pipes are ours, so this does not wait for a grandchild that holds them.
	_ = p.cmd.Wait() // The state says it all.
	p.exit = Exit{Code: -1}
	if state := p.cmd.ProcessState; state != nil {
		p.exit = exitOf(state)
	}
	p.mu.Lock()
	p.tree.kill()
	p.tree.release()
	p.ended = true
	p.mu.Unlock()
	p.output.Close()
	close(p.done)
}

// PID returns the child's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the child has ended, its tree is killed and its output is delivered.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit is valid after Done.
func (p *Process) Exit() Exit { return p.exit }

// Kill ends the child and its descendants.
func (p *Process) Kill() {
	p.whileRunning(func() {
		p.tree.kill()
		_ = p.cmd.Process.Kill() // In case it has left its group.
	})
}

// Interrupt sends the child's tree SIGINT, or Ctrl-Break on Windows.
func (p *Process) Interrupt() { p.whileRunning(p.tree.interrupt) }

// Guard makes sure that a child which does not watch the host still ends with
// it, and that dir is then removed.
func (p *Process) Guard(dir string) { p.whileRunning(func() { p.tree.guard(dir) }) }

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
