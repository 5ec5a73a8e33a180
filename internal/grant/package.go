package grant

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/sandbox"
)

// Package is a plugin, with what decides its grants.
type Package struct {
	// Program is the plugin's file, and HasDir means that its directory is its own.
	Program string
	HasDir  bool
	// Approved is from the lock, and may be nil.
	Approved *manifest.Needs
	// Unlocked means that no lock applies, so that the manifest gets what it asks for. A publisher
	// could get more than that by having no manifest.
	Unlocked bool
}

// Grants returns what a package may use, or nil if it runs unconfined. The manifest may be nil.
func (p Package) Grants() (*manifest.Needs, *manifest.Manifest, error) {
	if !p.HasDir {
		return nil, nil, nil
	}
	m, err := manifest.Read(filepath.Dir(p.Program))
	switch {
	case m == nil:
		return p.Approved, nil, err
	case p.Unlocked && p.Approved == nil:
		return &m.Needs, m, nil
	}
	return new(m.Granted(p.Approved)), m, nil
}

// Command returns the package's part of a command. A configuration that is nil is not checked.
func (p Package) Command(config json.RawMessage) runner.Package {
	granted, m, err := p.Grants()
	if err == nil && config != nil {
		config = plaintext.Decode(config)
		err = m.Validate(config)
	}
	if err != nil || granted == nil {
		return runner.Package{Err: err}
	}
	confine := func(program string, bestEffort bool) (runner.Runner, error) {
		policy, err := Policy(program, *granted, config)
		if err == nil {
			err = MakeMissing(policy.Write)
		}
		policy.BestEffort = bestEffort
		return runnerFor(policy), err
	}
	return runner.Package{Env: Env(*granted), Sandbox: confine}
}

func runnerFor(policy sandbox.Policy) runner.Runner {
	var launch bridge.Launch
	sandbox.With(policy).ApplyLaunch(&launch)
	confined := launch.Sandbox.(runner.Confined)
	start := confined.Start
	confined.Start = func(config process.Config, hostAddress string) (runner.ConfinedChild, error) {
		child, err := start(config, hostAddress)
		if errors.Is(err, errors.ErrUnsupported) {
			err = fmt.Errorf("%w; for a package, a host sets that with the option sandbox.WithBestEffort", err)
		}
		return child, err
	}
	return confined
}
