package goplugin

import (
	"os/exec"
	"slices"

	"github.com/goplugin/goplugin/internal/bridge"
)

// CommandOption is a [LaunchOption] that [Plugin.Reload] can change.
type CommandOption interface {
	LaunchOption
	// ApplyCommand is for this module's packages. Its parameter cannot be named elsewhere.
	ApplyCommand(*bridge.Command)
}

// WithArgs sets the plugin's arguments, replacing any set before.
func WithArgs(args ...string) CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) { c.Args = slices.Clone(args) })
}

// WithEnv adds KEY=value entries to the plugin's environment. They win over inherited ones.
func WithEnv(entries ...string) CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) { c.Env = slices.Concat(c.Env, entries) })
}

// WithInheritedEnv gives the plugin the host's whole environment. By default it
// gets only PATH, HOME, the locale and a few more that hold no secrets.
func WithInheritedEnv() CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) { c.InheritEnv = true })
}

// WithWorkDir sets the plugin's working directory. The default is the host's.
func WithWorkDir(dir string) CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) { c.Dir = dir })
}

// WithSHA256 refuses to run a file whose SHA-256 is not hexDigest, at each start.
// A mismatch is [ErrChecksum]. The digest may follow "sha256:", or be the whole of
// what sha256sum, openssl dgst, Get-FileHash or certutil prints for one file. After "sha256-" it is
// in base64.
//
// On Linux a binary runs from a sealed copy of the bytes that were hashed, so it
// finds its own path in os.Args[0] and not through [os.Executable]. A script runs
// from its own path, as with [WithRunInPlace].
//
// The copy costs the file's size for each process, and has no set-user-ID bit or capabilities.
// Behind a wrapper, or without /proc, it is a read-only file in the socket directory, whose path
// replaces each argument that is the plugin's path.
func WithSHA256(hexDigest string) CommandOption {
	return bridge.Pin(hexDigest, nil, false)
}

// WithRunInPlace runs a binary that is pinned with [WithSHA256] from its own path, for one that
// needs the files beside it. Whoever can write to the file could then change it between the check and the start.
// Once given, the option stays on for every later [Plugin.Reload].
func WithRunInPlace() CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) { c.InPlace = true })
}

// WithoutSHA256 lets [Plugin.Reload] drop the digest that it would otherwise keep
// from the process before. A [WithSHA256] in the same call still applies.
func WithoutSHA256() CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) {
		if !c.Pinned {
			c.Digest, c.VerifyPackage, c.PinnedInPlace = nil, nil, false
		}
	})
}

// WithCommand gives customize the last word on the command before each start, as
// when the plugin must run as another user or under a wrapper. An error fails that start.
//
// The runtime then adds what it needs for clean-up, and the command's output is its
// own to set: see [WithOutput]. With a Credential, the sockets work for that user and
// no other. A checksum covers the plugin's file, and not a wrapper's. Behind a wrapper that
// forks, [Plugin.PID] and a [CrashError] give the wrapper's id.
//
// Several functions run in order. The launch's always run, so that no reload can drop a change
// of user. Those given to [Plugin.Reload] follow them, and replace those of earlier reloads.
func WithCommand(customize func(*exec.Cmd) error) CommandOption {
	return bridge.CommandOption(func(c *bridge.Command) {
		if !c.Customized {
			c.Customize, c.Customized = slices.Clone(c.Customize[:c.Lasting]), true
		}
		c.Customize = append(c.Customize, customize)
	})
}
