package runner

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// Command is what to run. A reload may change it.
type Command struct {
	Package    Package
	Path       string
	Args, Env  []string
	Dir        string
	InheritEnv bool
	// Digest is nil unless the file is pinned.
	Digest *string
	// VerifyPackage, if it is set, checks the files around a pinned one. It comes and goes with Digest.
	VerifyPackage func(pinned string) error
	// PinnedInPlace is InPlace for one pin. It comes and goes with Digest.
	InPlace, PinnedInPlace bool
	// The functions in Customize run in order, after every other option has been applied.
	Customize []func(*exec.Cmd) error
	// Lasting is how many of those functions came from the launch. A reload cannot replace them.
	Lasting int
}

// environ returns the plugin's environment, without the protocol's variables.
func (c Command) environ() []string {
	env := process.Environ(c.InheritEnv && c.Package.Sandbox == nil)
	if c.VerifyPackage != nil {
		// Python would write __pycache__ into the package, which would then fail its next check.
		env = append(env, "PYTHONDONTWRITEBYTECODE=1")
	}
	return slices.Concat(env, c.Package.Env, c.Env)
}

// sets reports whether the host has given a variable a value of its own.
func (c Command) sets(variable string) bool {
	return slices.ContainsFunc(c.Env, func(entry string) bool { return strings.HasPrefix(entry, variable+"=") })
}

// NameOf returns the name of the plugin at a path. Attach details that were passed
// as the path end in a private key, so they get a name that has no part of them.
func NameOf(path string) string {
	if attach.InPlaceOfPath(path) {
		return "(unnamed)"
	}
	return strings.TrimSuffix(filepath.Base(path), ".exe")
}

// Validate reports a bad value in one of the command's options.
func (c Command) Validate() error {
	if attach.InPlaceOfPath(c.Path) {
		return errors.New("the path holds attach details; pass the path of the plugin's program, and give the details to goplugin.WithAttach")
	}
	for _, entry := range c.Env {
		if strings.Index(entry, "=") < 1 {
			return errors.New("WithEnv: an entry is not of the form KEY=value") // The entry may be a secret, so it is not shown.
		}
	}
	for _, customize := range c.Customize {
		if customize == nil {
			return errors.New("WithCommand(nil): want a function")
		}
	}
	_, err := c.sha256()
	return errors.Join(err, c.Package.Err)
}

func (c Command) sha256() ([]byte, error) {
	if c.Digest == nil {
		return nil, nil
	}
	return parseDigest(*c.Digest)
}

// customize returns the functions in Customize as one, or nil if there are none. It puts
// the protocol's variables back, since a host that sets Env does not mean to lose them.
func (c Command) customize(protocol []string) func(*exec.Cmd) error {
	if len(c.Customize) == 0 {
		return nil
	}
	return func(cmd *exec.Cmd) error {
		for _, customize := range c.Customize {
			if err := customize(cmd); err != nil {
				return err
			}
		}
		for _, entry := range protocol {
			if cmd.Env != nil && !slices.Contains(cmd.Env, entry) {
				cmd.Env = append(slices.Clip(cmd.Env), entry)
			}
		}
		return nil
	}
}

// Package is what a plugin's manifest and its approval make of a command. It is zero for a plugin
// that has no manifest.
type Package struct {
	// Env has the host's variables that the plugin is granted.
	Env []string
	// Sandbox returns the runner for a program. It is nil if the package is not confined.
	Sandbox func(program string, bestEffort bool) (Runner, error)
	// Err is set if the manifest or the configuration is wrong.
	Err error
}
