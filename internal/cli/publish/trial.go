package publish

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/grant"
	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/release"
)

const (
	thisPlatform = runtime.GOOS + "_" + runtime.GOARCH
	trialTimeout = time.Minute
)

// try starts the plugin as it would be installed, and records in the manifest what it serves. It
// returns the release's protocol versions, if they are known.
func (p *packer) try(ctx context.Context, parts []part) (release.Protocols, error) {
	found, err := p.survey(ctx, parts)
	if err != nil {
		return nil, err
	}
	if version, _ := release.ParseVersion(found.Version); found.Version != "" && version != p.Version {
		return nil, invalid("the plugin says that it is version %.80s, but the release is %s; correct one of the two",
			found.Version, p.Version)
	}
	m := p.manifest
	if m == nil {
		return found.Protocols, nil
	}
	if err := record("services", &m.Services, found.Services); err != nil {
		return nil, err
	}
	if err := record("protocols", &m.Protocols, found.Protocols); err != nil {
		return nil, err
	}
	clear(p.packed) // The archive that was tried has the manifest as it was before.
	return m.Protocols, nil
}

// record replaces what a field of the manifest claims with what was found, if anything was.
func record[T comparable](field string, claimed *[]T, found []T) error {
	if found == nil {
		return nil
	}
	for _, claim := range *claimed {
		if !slices.Contains(found, claim) {
			return invalid("%s has %v among its %s, but the plugin has only %v; correct it, or leave %[3]s out",
				manifest.FileName, claim, field, found)
		}
	}
	*claimed = found
	return nil
}

// survey finds nothing about a plugin that cannot run here, or that only its own host can talk to.
func (p *packer) survey(ctx context.Context, parts []part) (none probe.Findings, _ error) {
	if p.NoTrial {
		return none, nil
	}
	skip := func(reason string) (probe.Findings, error) {
		p.Logger.Warn("the plugin is published untried", "reason", reason)
		return none, nil
	}
	index := slices.IndexFunc(parts, func(part part) bool { return part.platform == thisPlatform })
	if index < 0 {
		return skip("it has no build for " + thisPlatform)
	}
	program, err := p.unpack(ctx, parts[index])
	if err != nil {
		return none, err
	}
	if err := manifest.CheckInterpreter(ctx, program, p.manifest); err != nil {
		return skip(err.Error())
	}
	p.Progress("starting " + thisPlatform)
	target, err := p.target(program)
	if err != nil {
		return none, err
	}
	found, err := target.Survey(ctx)
	switch {
	case ctx.Err() != nil:
		return none, ctx.Err()
	// With no manifest, nothing says that the program should do more without its own host.
	case errors.Is(err, probe.ErrForeign), errors.Is(err, probe.ErrMute) && p.manifest == nil:
		return skip(err.Error())
	case err != nil:
		return none, fmt.Errorf("the plugin does not start from its archive: %w\n"+
			"Put all that it loads in %s, and name in %s what else it needs. "+
			"If only a real host can start it, pass --no-trial", err, p.Path, manifest.FileName)
	}
	return found, nil
}

// unpack installs a part in the temporary directory, and returns its program.
func (p *packer) unpack(ctx context.Context, part part) (string, error) {
	a, err := p.archive(ctx, part)
	if err != nil {
		return "", err
	}
	root := filepath.Join(p.scratch, "installed")
	dir := filepath.Join(root, "example.com", "trial", p.Address.Type, p.Version, part.platform)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if _, err := archive.Unpack(ctx, a.path, dir); err != nil {
		return "", err
	}
	finder := discovery.Finder{Prefix: p.Prefix, Dirs: []string{root}, Logger: p.Logger}
	found, err := finder.Find(p.Address.Type, p.Version)
	return found.Path, err
}

// target confines the program to the needs that this machine can meet with no configuration.
func (p *packer) target(program string) (probe.Target, error) {
	target := probe.Target{Path: program, Timeout: trialTimeout, Logger: p.Logger}
	if p.manifest == nil {
		return target, nil
	}
	policy, err := grant.Policy(program, p.manifest.Needs.Fixed(), nil)
	policy.Write = slices.DeleteFunc(policy.Write, func(path string) bool {
		_, err := os.Stat(path)
		if err != nil {
			p.Logger.Warn("the trial goes without a path to write, which a host would make; "+
				"if the plugin cannot start so, make it here", "path", path)
		}
		return err != nil
	})
	policy.BestEffort = true // The code is the publisher's own, and the sandbox only shows what is missing.
	target.Sandbox, target.Env = &policy, grant.Env(p.manifest.Needs)
	return target, err
}
