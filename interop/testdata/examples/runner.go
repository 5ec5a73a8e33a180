// This file is built together with the host of each of hashicorp/go-plugin's examples.

package main

import (
	"os"
	"path/filepath"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/sandbox"
)

var runner = hashicorp.Runner(os.Getenv("EXAMPLE_PLUGIN"), confinement())

// confinement is a sandbox if EXAMPLE_WRITES is set, which lists what the plugin may change.
func confinement() goplugin.LaunchOption {
	writes, confined := os.LookupEnv("EXAMPLE_WRITES")
	if !confined {
		return goplugin.WithLaunchOptions()
	}
	return sandbox.With(sandbox.Policy{Write: filepath.SplitList(writes)})
}
