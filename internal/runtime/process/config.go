package process

import "os/exec"

// Config says how to start a child.
type Config struct {
	// Path is absolute: see [Resolve].
	Path      string
	Args, Env []string
	WorkDir   string
	// SHA256, if it is set, is the digest that the file at Path must have, whatever
	// wrapper Customize puts in front of it. On Linux a binary then runs from a verified copy.
	SHA256 []byte
	// VerifyPackage, which needs SHA256, checks the files around Path before each attempt to start it.
	// It need not read the file at pinned, which is checked against SHA256.
	VerifyPackage func(pinned string) error
	// InPlace runs a verified binary from its own path, as scripts always are, so that
	// it finds the files beside it. The file can then change between the check and the start.
	InPlace bool
	// Outlive lets the child go on after the host ends.
	Outlive bool
	// Interruptible says that [Process.Interrupt] is how the child is asked to stop. On Windows such a
	// child shares the host's console, since Ctrl-Break reaches no other. Any other child gets a hidden console.
	Interruptible bool
	// StateDir is a private directory that lasts as long as the child. The caller removes it
	// afterwards, but may find it gone. On Unix, unless Outlive is set, the host's death removes it too.
	StateDir string
	// OuterDir, if it is set, holds StateDir, and is what the host's death removes.
	OuterDir       string
	Stdout, Stderr Sink

	// Customize, if it is set, is the host's last word on the command before each attempt
	// to start it. What clean-up depends on is added afterwards. The files that
	// Customize adds to the command stay open, and its ExtraFiles begin at descriptor 3.
	Customize func(*exec.Cmd) error
	// RunAs, if it is set, is called just before the start of a command that has a
	// Credential, with the ids that the host's file system will see.
	RunAs func(uid, gid int) error
	// Confine, if it is set, rewrites the verified command so that it runs in a sandbox. The function that it
	// returns is called after the start, while the files that the command names are still in place.
	Confine func(*exec.Cmd) (started func(), err error)
	// Cancel, once it is closed, makes Start return [ErrCanceled] without waiting for
	// Customize or for a file system. A child that starts all the same is killed.
	Cancel <-chan struct{}
	// Warn, if it is set, is told when the child runs with a weaker guarantee than usual.
	// Its arguments are those of [log/slog.Warn].
	Warn func(msg string, args ...any)
}

func (c Config) warn(msg string, args ...any) {
	if c.Warn != nil {
		c.Warn(msg, args...)
	}
}
