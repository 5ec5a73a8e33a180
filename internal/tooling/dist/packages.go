package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

const defaultPackages = "typescript,python"

// packer returns the command that writes a runtime's package, and nothing else, into a directory.
type packer func(dir, version string) []string

// packers checks for the tools of each runtime, so that a missing one is reported before the long builds.
func (r *release) packers(ctx context.Context, names []string) ([]packer, error) {
	var packers []packer
	for _, name := range names {
		var probe []string
		var need string
		switch name {
		case "typescript":
			probe, need = []string{"npm", "--version"}, "Node and npm, from https://nodejs.org"
			packers = append(packers, func(dir, version string) []string {
				return []string{"node", "sdk/typescript/scripts/pack.js", dir, version}
			})
		case "python":
			python := r.python()
			probe, need = []string{python, "-c", "import build, setuptools"}, "a Python with build and setuptools: run .ci/install-python, or set PYTHON"
			packers = append(packers, func(dir, version string) []string {
				return []string{"make", "-s", "-C", "sdk/python", "wheel", "PYTHON=" + python, "OUT=" + dir, "VERSION=" + wheelVersion(version)}
			})
		default:
			return nil, fmt.Errorf("-packages: there is no runtime %q; want some of %s", name, defaultPackages)
		}
		if err := exec.CommandContext(ctx, probe[0], probe[1:]...).Run(); err != nil {
			return nil, fmt.Errorf("the %s package needs %s. To go without, leave it out of -packages (%s: %w)", name, need, probe[0], err)
		}
	}
	return packers, nil
}

// python prefers the interpreter that .ci/install-python installs to the one on PATH.
func (r *release) python() string {
	pinned, _ := exec.LookPath(filepath.Join(r.root, ".bin", "python", "bin", "python3")) // It is empty if there is none.
	return cmp.Or(os.Getenv("PYTHON"), pinned, "python3")
}

// buildPackage keeps the name that the packer chose, because pip reads a wheel's version from its name.
func (r *release) buildPackage(ctx context.Context, pack packer) error {
	dir, err := os.MkdirTemp("", "goplugin-dist")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // It is a temporary directory.
	args := pack(dir, r.module.Version)
	if _, err := command(ctx, r.root, nil, args[0], args[1:]...); err != nil {
		return err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if len(files) != 1 || !releaseFile.MatchString(files[0].Name()) {
		return fmt.Errorf("%s wrote %v, want one package", strings.Join(args, " "), files)
	}
	content, err := os.ReadFile(filepath.Join(dir, files[0].Name()))
	if err != nil {
		return err
	}
	return r.publishAs(files[0].Name(), content)
}

// numberedPrerelease matches the kinds of prerelease that Python's versions have too.
var numberedPrerelease = regexp.MustCompile(`^-(?:(a)lpha|(b)eta|(rc))\.?(\d+)$`)

// wheelVersion writes a module's version as PEP 440 demands. What that has no words for goes in the local part, after a plus.
func wheelVersion(version string) string {
	version, dirty := strings.CutSuffix(version, dirtySuffix)
	prerelease := semver.Prerelease(version)
	public := strings.TrimSuffix(strings.TrimPrefix(version, "v"), prerelease)
	var local []string
	if committed, err := module.PseudoVersionTime(version); err == nil {
		revision, _ := module.PseudoVersionRev(version) // The version is known to be a pseudo-version.
		public, local = public+".dev"+committed.Format(module.PseudoVersionTimestampFormat), []string{"g" + revision}
	} else if numberedPrerelease.MatchString(prerelease) {
		public += numberedPrerelease.ReplaceAllString(prerelease, "$1$2$3$4")
	} else if prerelease != "" {
		public, local = public+".dev0", strings.FieldsFunc(strings.ToLower(prerelease), func(r rune) bool { return r == '-' || r == '.' })
	}
	if dirty {
		local = append(local, "dirty")
	}
	if len(local) == 0 {
		return public
	}
	return public + "+" + strings.Join(local, ".")
}
