package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/grant"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
)

// installedFlags make a command's BINARY the name of an installed plugin.
type installedFlags struct {
	dir, prefix, lockFile, config string
	given                         func(flag string) bool
	// found is the plugin that was named. Any later target is an older release of it, as the file
	// that check's --against names, and gets the same grants.
	found *grant.Package
}

func (f *installedFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "dir", "",
		"take BINARY as the name of a plugin that is installed in this `directory`, and confine it as a host would")
	flags.StringVar(&f.prefix, "prefix", "", "with --dir, the `text` that starts each plugin's file name")
	flags.StringVar(&f.lockFile, "file", "goplugin.lock", "with --dir, the lock file's `path`")
	flags.StringVar(&f.config, "config", "",
		"with --dir, the configuration that fills the plugin's needs, as `JSON` or @FILE")
	cmd.MarkFlagsRequiredTogether("dir", "prefix")
	f.given = flags.Changed
	cobra.CheckErr(cmd.MarkFlagDirname("dir"))
}

// resolve gives a target the file, the variables and the sandbox of the plugin that it names.
func (f *installedFlags) resolve(target *probe.Target) error {
	if f.dir == "" && (f.given("config") || f.given("file")) {
		return usageError("--config and --file are for an installed plugin; give --dir and --prefix too")
	} else if f.dir == "" {
		return checkUnambiguous(target.Path)
	}
	config, err := f.readConfig()
	if err != nil {
		return usageError("--config: %w", err)
	}
	if f.found == nil {
		if f.found, err = f.find(target); err != nil {
			return exitError{exitNoStart, err}
		}
		target.Path = f.found.Program
	}
	granted, m, err := f.found.Grants()
	if err != nil {
		return exitError{exitNoStart, err}
	}
	if config != nil {
		if err := m.Validate(config); err != nil {
			return usageError("--config: %w", err)
		}
	}
	if granted == nil {
		return nil
	}
	return confineTo(target, *granted, config)
}

func confineTo(target *probe.Target, granted manifest.Needs, config json.RawMessage) error {
	if left := granted.Beyond(granted.Fixed()); config == nil && len(left) > 0 {
		target.Logger.Warn("without --config, the plugin runs without some of its needs",
			"needs", strings.Join(left, ", "))
		granted = granted.Fixed()
	}
	policy, err := grant.Policy(target.Path, granted, config)
	if err != nil {
		return usageError("--config: %w", err)
	}
	if err := grant.MakeMissing(policy.Write); err != nil {
		return exitError{exitNoStart, err}
	}
	target.Sandbox, target.Env = &policy, slices.Concat(grant.Env(granted), target.Env)
	return nil
}

func (f *installedFlags) find(target *probe.Target) (*grant.Package, error) {
	// The public form of a lock does not show its approvals, so both come from one reading.
	file, err := lockfile.Read(f.lockFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; name the lock that has the plugin's approvals with --file", err)
	} else if err != nil {
		return nil, err
	}
	lock, err := discovery.ParseLock(f.lockFile, file.Format())
	if err != nil {
		return nil, err
	}
	finder := discovery.Finder{Prefix: f.prefix, Dirs: []string{f.dir}, Lock: lock, Logger: target.Logger}
	found, err := finder.Find(target.Path, "")
	if err != nil {
		return nil, err
	}
	installed := &grant.Package{Program: found.Path, HasDir: strings.Contains(found.Name, "/")}
	for _, name := range file.Names() {
		if locked, _ := file.Get(name); strings.EqualFold(name, found.Name) {
			installed.Approved = locked.Approved
		}
	}
	return installed, nil
}

func (f *installedFlags) readConfig() (json.RawMessage, error) {
	if f.config == "" {
		return nil, nil
	}
	values, err := readArgument(f.config)
	if err != nil || len(values) != 1 {
		// The cause could quote a secret.
		return nil, errors.New("want one JSON value, or @ and the path of a file that has one")
	}
	return values[0].text, nil
}
