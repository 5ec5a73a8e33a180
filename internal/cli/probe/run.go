package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/sandbox/confine"
)

// maxLines is how many lines of a run's stdout are kept. A handshake is among the first.
const maxLines = 256

var (
	// ErrExited means that a run ended with nothing more on its stdout.
	ErrExited = errors.New("it exited")
	// ErrSilent means that a run printed nothing more in time.
	ErrSilent = errors.New("it stayed silent")
)

// Run is a process of a target, started without the runtime, so that the caller can play any host.
type Run struct {
	runner.ConfinedChild
	deadline time.Time
	lines    chan string
	stderr   logs.Tail
}

// Invitation is what a host adds to a run of a target.
type Invitation struct {
	Env, Args []string
	// SocketDir and HostAddress repeat what Env and Args offer, so that a sandbox can let the run
	// reach them.
	SocketDir, HostAddress string
	// Lifeline, if it is set, becomes the run's descriptor 3, and nothing else ties the run to this
	// process.
	Lifeline *os.File
}

// Start runs the target.
func (t Target) Start(invitation Invitation) (*Run, error) {
	path, err := process.Resolve(t.Path)
	if err != nil {
		return nil, err
	}
	r := &Run{deadline: time.Now().Add(t.Timeout), lines: make(chan string, maxLines)}
	keep, seen := logs.Lines{}, 0
	keep.Line = func(line []byte) {
		if seen++; seen <= maxLines {
			r.lines <- string(line)
		}
	}
	config := process.Config{
		Path: path, Args: slices.Concat(t.Args, invitation.Args), Env: slices.Concat(process.Environ(false), t.Env, invitation.Env),
		Interruptible: true, // A check may interrupt the plugin.
		Stdout:        &keep, Stderr: &logs.Lines{Line: r.stderr.Add},
	}
	if invitation.Lifeline != nil {
		config.Outlive = true
		config.Customize = func(cmd *exec.Cmd) error {
			cmd.ExtraFiles = []*os.File{invitation.Lifeline}
			return nil
		}
	}
	if t.Sandbox == nil {
		r.ConfinedChild, err = confine.StartUnconfined(config)
	} else {
		config.StateDir, config.Warn = invitation.SocketDir, t.Logger.Warn
		r.ConfinedChild, err = confine.Start(confine.Policy(*t.Sandbox).Absolute(), config, invitation.HostAddress)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", t.Path, err)
	}
	return r, nil
}

// Line returns the next line of stdout, within the target's timeout from the start.
func (r *Run) Line(ctx context.Context) (string, error) {
	select {
	case line := <-r.lines:
		return line, nil
	case <-r.Done():
		if len(r.lines) > 0 {
			return <-r.lines, nil
		}
		return "", ErrExited
	case <-time.After(time.Until(r.deadline)):
		return "", ErrSilent
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Stop kills the process, if it still runs, and waits for it.
func (r *Run) Stop() {
	r.Kill()
	<-r.Done()
	r.Release()
}

// Ending says how the process ended, and quotes the end of its stderr. Call it only after Done.
func (r *Run) Ending() string {
	ending := cmp.Or(r.Exit().Reason, fault.DescribeExit(r.Exit().Code, r.Exit().Signal))
	return strings.Join(append([]string{ending}, logs.Excerpt(r.stderr.String())...), "\n\t")
}
