package process

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
)

// hookName is what the host's author knows [Config.Customize] as.
const hookName = "the function given to goplugin.WithCommand"

// command returns the command as the host wants it, in a state that is safe to add to.
func (c Config) command() (*exec.Cmd, error) {
	cmd := &exec.Cmd{
		Path: c.Path, Args: append([]string{c.Path}, c.Args...), Env: slices.Clone(c.Env), Dir: c.WorkDir,
		SysProcAttr: new(syscall.SysProcAttr),
	}
	if c.Customize == nil {
		return cmd, nil
	}
	if err := c.customize(cmd); err != nil {
		return nil, err
	}
	// The host may use these values for other commands too, so they must not be written to.
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	cmd.SysProcAttr, cmd.Args, cmd.ExtraFiles = &attr, slices.Clone(cmd.Args), slices.Clip(cmd.ExtraFiles)
	if cmd.Env == nil { // The whole command was replaced. A nil Env would pass on the host's secrets.
		cmd.Env = c.Env
	}
	cmd.Env = slices.Clip(cmd.Env)
	if err := checkCommand(cmd); err != nil {
		return nil, fmt.Errorf("%s %w", hookName, err)
	}
	if filepath.Base(cmd.Path) == cmd.Path {
		wrapper, err := Resolve(cmd.Path)
		if err != nil {
			return nil, fmt.Errorf("the wrapper %s: %w", cmd.Path, err)
		}
		cmd.Path = wrapper
	}
	return cmd, nil
}

// customize runs the host's function on a goroutine of its own, which the function may block or end.
func (c Config) customize(cmd *exec.Cmd) error {
	result := make(chan error, 1)
	go func() {
		err := errors.New(hookName + " called runtime.Goexit")
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("%s panicked: %v\n%s", hookName, value, debug.Stack())
			}
			result <- err
		}()
		err = c.Customize(cmd)
		if err != nil {
			err = fmt.Errorf("%s failed: %w", hookName, err)
		}
	}()
	select {
	case err := <-result:
		return err
	case <-c.Cancel:
		return ErrCanceled
	}
}

// checkCommand refuses what cannot be honoured. Its errors continue a sentence that begins with [hookName].
func checkCommand(cmd *exec.Cmd) error {
	switch {
	case cmd.Process != nil:
		_ = cmd.Process.Kill()         // It fails only if the process has ended.
		go func() { _ = cmd.Wait() }() // Wait may block on the host's own readers and writers.
		return errors.New("started the command; it must only change the command")
	case cmd.Stdout != nil || cmd.Stderr != nil:
		return errors.New("set Stdout or Stderr, which carry the handshake and the logs; use goplugin.WithOutput")
	case cmd.Err != nil:
		return fmt.Errorf("made a command that cannot run: %w", cmd.Err)
	case cmd.Path == "":
		return errors.New("left Path empty")
	}
	return checkAttributes(cmd.SysProcAttr)
}
