package harness

import (
	"os"
	"os/exec"
	"testing"
)

// Process is a program that a test has started by hand.
type Process struct {
	*os.Process
	// Output collects both stdout and stderr.
	Output Transcript

	done chan struct{}
	err  error
}

// Command adds KEY=value entries to the environment that a program inherits.
func Command(path string, env ...string) *exec.Cmd {
	cmd := exec.Command(path)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// Start starts cmd, and kills it when the test ends.
func Start(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.Output, &p.Output, patience
	Must(t, cmd.Start())
	p.Process = cmd.Process
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() {
		_ = p.Kill() // The process has usually exited already.
		<-p.done
		if t.Failed() {
			t.Logf("%s printed:\n%s", cmd, &p.Output)
		}
	})
	return p
}

// Exit waits for the process to end, and returns an error unless its status was 0.
func (p *Process) Exit(t *testing.T) error {
	t.Helper()
	Await(t, "the process to exit", p.done)
	return p.err
}

// Interrupt presses Ctrl-C, which must end the process cleanly.
func (p *Process) Interrupt(t *testing.T) {
	t.Helper()
	Must(t, p.Signal(os.Interrupt))
	Must(t, p.Exit(t))
}

// AwaitVariable returns the value that a plugin waiting for a host has printed for a variable.
func (p *Process) AwaitVariable(t *testing.T, name string) string {
	t.Helper()
	return p.Output.Await(t, name+`='(.*)'\n`)
}
