// Package grant turns a package's needs into what a launch gives the plugin.
package grant

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/sandbox"
)

// Policy returns the sandbox for a program that has some needs. The program can also read its own
// directory. The configuration may be nil.
func Policy(program string, needs manifest.Needs, config json.RawMessage) (sandbox.Policy, error) {
	expanded, err := needs.Expand(config)
	memory, _ := manifest.ParseSize(needs.Memory) // With no limit, this is 0.
	return sandbox.Policy{
		Read: append(expanded.Read, filepath.Dir(program)), Write: expanded.Write, Connect: expanded.Connect,
		Network: needs.Network, Subprocesses: needs.Subprocesses, Memory: memory,
	}, err
}

// Env returns the variables that the needs name and this process has, as KEY=value.
func Env(needs manifest.Needs) (entries []string) {
	for _, name := range needs.Env {
		if value, isSet := os.LookupEnv(name); isSet {
			entries = append(entries, name+"="+value)
		}
	}
	return entries
}
