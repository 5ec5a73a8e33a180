package process

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"
)

// ErrCanceled means that [Config.Cancel] was closed before the child had started.
var ErrCanceled = errors.New("the start was canceled")

// Start runs the child. On failure nothing is left open.
func Start(config Config) (*Process, error) {
	p := &Process{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		err := p.start(config)
		select {
		case started <- err:
		case <-config.Cancel:
			if err == nil {
				p.Kill()
			}
		}
		if err == nil {
			p.wait()
		}
	}()
	select {
	case err := <-started:
		if err != nil {
			return nil, err
		}
		return p, nil
	case <-config.Cancel:
		return nil, ErrCanceled
	}
}

// start tries again, for a short while, after a failure that is likely to pass.
func (p *Process) start(config Config) (err error) {
	if err := p.tree.guard(config); err != nil {
		return explainLimit(err)
	}
	defer func() {
		if err != nil {
			p.tree.unguard()
		}
	}()
	for delay := time.Millisecond; ; delay *= 2 {
		err := (&attempt{Config: config}).run(p)
		if !isPassing(err) || delay > 200*time.Millisecond {
			return explainLimit(err)
		}
		time.Sleep(delay)
	}
}

// attempt is one try at starting a child.
type attempt struct {
	Config
	cmd *exec.Cmd
	// program is the file that is run: the plugin, or else its wrapper. For a
	// pinned plugin, cmd.Path names a copy of that file.
	program string
	// pipes are the child's ends of its standard streams, which the host must not keep.
	pipes []*os.File
	// undo is run, last first, if the attempt fails, and afterStart is run in any case.
	undo, afterStart []func()
}

func (a *attempt) run(p *Process) (err error) {
	defer func() { a.finish(err) }()
	a.cmd, err = a.command()
	if err != nil {
		return err
	}
	a.cmd.Env = withFIPS(a.cmd.Env)
	a.program = a.cmd.Path
	if err := a.check(); err != nil {
		return err
	}
	if a.SHA256 != nil {
		if err := a.verify(); err != nil {
			return err
		}
	}
	started := func() {}
	if a.Confine != nil {
		started, err = a.Confine(a.cmd)
		if err != nil {
			return err
		}
	}
	readers, err := a.pipeOutput()
	if err != nil {
		return err
	}
	source := a.cmd.Stdin
	input, err := a.pipeInput()
	if err != nil {
		return err
	}
	if err := a.handOver(); err != nil {
		return err
	}
	select {
	case <-a.Cancel:
		return ErrCanceled
	default:
	}
	if err := p.tree.start(a.cmd, a.Outlive); err != nil {
		return a.explain(err)
	}
	p.cmd, p.pid, p.input, p.output = a.cmd, a.cmd.Process.Pid, input, copyOutput(readers, a.Stdout, a.Stderr)
	if input != nil {
		go func() {
			defer closeAll(input)
			_, _ = io.Copy(input, source) // A child need not read all of its input.
		}()
	}
	started()
	return nil
}

// verify pins the plugin's file, and meanwhile checks the files around it.
func (a *attempt) verify() error {
	if hasOwnRoot(a.cmd.SysProcAttr) {
		return errors.New(hookName + " set Chroot, so the file that would run is not the one that the checksum is for; " +
			"use a wrapper that changes the root, or launch without a checksum")
	}
	if a.VerifyPackage == nil {
		return a.pin()
	}
	around := make(chan error, 1)
	go func() { around <- a.VerifyPackage(a.Path) }()
	err := a.pin()
	if <-around != nil || errors.Is(err, ErrChecksum) {
		// The check of every file has the last word, and its error says how to repair the package.
		return cmp.Or(a.VerifyPackage(""), err)
	}
	return err
}

func (a *attempt) finish(err error) {
	closeAll(a.pipes...)
	steps := a.afterStart
	if err != nil {
		steps = slices.Concat(a.undo, steps)
	}
	for _, step := range slices.Backward(steps) {
		step()
	}
}

func (a *attempt) wrapped() bool { return a.program != a.Path }

func (a *attempt) pipeOutput() (readers [2]*os.File, err error) {
	for i, stream := range []*io.Writer{&a.cmd.Stdout, &a.cmd.Stderr} {
		r, w, err := outputPipe(a.Config, streamNames[i])
		if err != nil {
			return readers, fmt.Errorf("make a pipe for %s: %w", streamNames[i], err)
		}
		a.pipes, a.undo = append(a.pipes, w), append(a.undo, func() { closeAll(r) })
		readers[i], *stream = r, w
	}
	return readers, nil
}

// pipeInput returns the end to write to, if stdin is a reader that is not a file. Package exec
// would copy such a reader itself, but would then report no exit until the reader had returned.
func (a *attempt) pipeInput() (*os.File, error) {
	source := a.cmd.Stdin
	if _, isFile := source.(*os.File); isFile || source == nil && hasNullDevice() {
		return nil, nil
	}
	r, w, err := newPipe()
	if err != nil {
		return nil, fmt.Errorf("make a pipe for stdin: %w", err)
	}
	a.pipes, a.undo = append(a.pipes, r), append(a.undo, func() { closeAll(w) })
	a.cmd.Stdin = r
	if source == nil { // An empty pipe reads as the null device does.
		closeAll(w)
		return nil, nil
	}
	return w, nil
}

// hasNullDevice is false in a bare chroot, and in a sandbox that forbids the device.
func hasNullDevice() bool {
	null, err := os.Open(os.DevNull)
	closeAll(null)
	return err == nil
}
