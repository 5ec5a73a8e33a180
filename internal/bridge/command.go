package bridge

import "github.com/goplugin/goplugin/internal/runtime/runner"

// Command is what to run, as one launch or one reload is changing it.
type Command struct {
	runner.Command
	// Pinned and Customized mean that this launch or reload has had the option itself, and has not
	// only inherited it from the process before.
	Pinned, Customized bool
}

// CommandOption is a goplugin.CommandOption.
type CommandOption func(*Command)

// ApplyLaunch changes the command of a launch.
func (o CommandOption) ApplyLaunch(l *Launch) { o(&l.Command) }

// ApplyCommand changes the command of a reload.
func (o CommandOption) ApplyCommand(c *Command) { o(c) }

// Pin returns the option that pins a file. Unless it is nil, verifyPackage checks the files around it.
// With inPlace, the file runs from its own path for as long as this pin applies.
func Pin(hexDigest string, verifyPackage func(pinned string) error, inPlace bool) CommandOption {
	return func(c *Command) {
		c.Digest = &hexDigest
		c.VerifyPackage = verifyPackage
		c.PinnedInPlace = inPlace
		c.Pinned = true
	}
}

// Change returns what options do to the command that a process inherits from the process before.
func Change[O interface{ ApplyCommand(*Command) }](options ...O) func(*runner.Command) {
	return func(inherited *runner.Command) {
		next := Command{Command: *inherited}
		for _, option := range options {
			option.ApplyCommand(&next)
		}
		*inherited = next.Command
	}
}
