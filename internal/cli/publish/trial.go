package publish

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/grant"
	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/release"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

const (
	thisPlatform = runtime.GOOS + "_" + runtime.GOARCH
	trialTimeout = time.Minute
)

// try starts the plugin as it would be installed, and records in the manifest what it serves. It
// returns the release's protocol versions, if they are known.
func (p *packer) try(ctx context.Context, parts []part) (release.Protocols, error) {
	described, err := p.describe(ctx, parts)
	switch {
	case err != nil:
		return nil, err
	case described == nil && p.manifest == nil:
		return nil, nil
	case described == nil:
		return p.manifest.Protocols, nil
	}
	if version, _ := release.ParseVersion(described.Version); described.Version != "" && version != p.Version {
		return nil, invalid("the plugin says that it is version %.80s, but the release is %s; correct one of the two",
			described.Version, p.Version)
	}
	var services []string
	var protocols []int
	for _, protocol := range described.Protocols {
		services = append(services, protocol.Services...)
		protocols = append(protocols, protocol.Version)
	}
	slices.Sort(services)
	slices.Sort(protocols)
	protocols = slices.Compact(protocols)
	return protocols, p.record(slices.Compact(services), protocols)
}

func (p *packer) record(services []string, protocols []int) error {
	m := p.manifest
	if m == nil {
		return nil
	}
	for _, service := range m.Services {
		if !slices.Contains(services, service) {
			return invalid("%s names the service %s, but the plugin serves %s; correct it, or leave services out",
				manifest.FileName, service, strings.Join(services, ", "))
		}
	}
	for _, version := range m.Protocols {
		if !slices.Contains(protocols, version) {
			return invalid("%s names the protocol version %d, but the plugin speaks %v; correct it, or leave protocols out",
				manifest.FileName, version, protocols)
		}
	}
	if !slices.Equal(m.Services, services) || !slices.Equal(m.Protocols, protocols) {
		m.Services, m.Protocols = services, protocols
		clear(p.packed)
	}
	return nil
}

// describe returns nil for a plugin that cannot run here, or that was not built with goplugin.
func (p *packer) describe(ctx context.Context, parts []part) (*handshake.Description, error) {
	if p.NoTrial {
		return nil, nil
	}
	index := slices.IndexFunc(parts, func(part part) bool { return part.platform == thisPlatform })
	if index < 0 {
		p.Logger.Warn("the plugin is published without a trial start", "reason", "it has no build for "+thisPlatform)
		return nil, nil
	}
	program, err := p.unpack(ctx, parts[index])
	if err != nil {
		return nil, err
	}
	if err := manifest.CheckInterpreter(ctx, program, p.manifest); err != nil {
		p.Logger.Warn("the plugin is published without a trial start", "reason", err.Error())
		return nil, nil
	}
	p.Progress("starting " + thisPlatform)
	target, err := p.target(program)
	if err != nil {
		return nil, err
	}
	described, err := target.Describe(ctx)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, probe.ErrForeign):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("the plugin does not start from its archive: %w\n"+
			"Put all that it loads in %s, and name in %s what else it needs. "+
			"If only a real host can start it, pass --no-trial", err, p.Path, manifest.FileName)
	}
	return described, nil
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
	found, err := discovery.Finder{Prefix: p.Prefix, Dirs: []string{root}, Logger: p.Logger}.Find(p.Address.Type, p.Version)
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
		return err != nil
	})
	policy.BestEffort = true // The code is the publisher's own, and the sandbox only shows what is missing.
	target.Sandbox, target.Env = &policy, grant.Env(p.manifest.Needs)
	return target, err
}
