package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/sandbox"
)

// sandboxFlags are a sandbox's policy. Any one of them turns the sandbox on.
type sandboxFlags struct {
	policy sandbox.Policy
	memory string
	// given reports whether the command line has one of the flags, even with an empty value.
	given func() bool
}

func (f *sandboxFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	on := flags.Bool("sandbox", false, "confine the plugin, with only what the --allow flags grant")
	flags.StringArrayVar(&f.policy.Read, "allow-read", nil, "confine the plugin, and let it read a `path`; repeatable")
	flags.StringArrayVar(&f.policy.Write, "allow-write", nil, "confine the plugin, and let it change a `path`; repeatable")
	flags.StringArrayVar(&f.policy.Connect, "allow-connect", nil, "confine the plugin, and let it connect to `HOST:PORT`; repeatable")
	flags.BoolVar(&f.policy.Network, "allow-network", false, "confine the plugin, and open the whole network to it")
	flags.BoolVar(&f.policy.Subprocesses, "allow-subprocesses", false, "confine the plugin, and let it start programs")
	flags.StringVar(&f.memory, "memory", "", "confine the plugin, and end it if it outgrows a `size`, such as 256MiB")
	flags.BoolVar(&f.policy.BestEffort, "best-effort", false, "confine the plugin as far as this system can, and log what is missing")
	f.given = func() bool {
		return *on || slices.ContainsFunc([]string{
			"allow-read", "allow-write", "allow-connect", "allow-network", "allow-subprocesses", "memory", "best-effort",
		}, flags.Changed)
	}
}

// parse adds the flags' grants to those of an installed package, which may be nil. It returns nil
// if the plugin is to run unconfined.
func (f *sandboxFlags) parse(approved *sandbox.Policy) (*sandbox.Policy, error) {
	if !f.given() && approved == nil {
		return nil, nil
	}
	policy := f.policy
	if approved != nil {
		policy.Read = slices.Concat(policy.Read, approved.Read)
		policy.Write = slices.Concat(policy.Write, approved.Write)
		policy.Connect = slices.Concat(policy.Connect, approved.Connect)
		policy.Network = policy.Network || approved.Network
		policy.Subprocesses = policy.Subprocesses || approved.Subprocesses
		policy.Memory = approved.Memory
	}
	if f.memory != "" {
		var valid bool
		policy.Memory, valid = manifest.ParseSize(f.memory)
		if !valid {
			return nil, usageError("--memory %s: want a size, such as 256MiB or 1GiB", f.memory)
		}
	}
	switch err := sandbox.Check(policy); {
	case errors.Is(err, errors.ErrUnsupported) && !policy.BestEffort:
		return nil, exitError{exitNoStart, errors.New(strings.Replace(err.Error(), "set BestEffort", "pass --best-effort", 1))}
	case err != nil && !errors.Is(err, errors.ErrUnsupported):
		return nil, usageError("%w", err)
	}
	return &policy, nil
}
