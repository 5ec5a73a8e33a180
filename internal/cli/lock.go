package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/install/guard"
	"github.com/goplugin/goplugin/internal/lockfile"
)

type lockFlags struct {
	finder          discovery.Finder
	file            string
	verify, upgrade bool
	// before is the lock as it was at the start.
	before *discovery.Lock
}

// lockResult is the JSON of one plugin.
type lockResult struct {
	Name string `json:"name"`
	// Status is locked, verified or failed.
	Status   string `json:"status"`
	Version  string `json:"version,omitempty"`
	Platform string `json:"platform,omitempty"`
	Path     string `json:"path,omitempty"`
	SHA256   string `json:"sha256,omitempty"`
	// PackageHash is set for a plugin in a mirror's layout.
	PackageHash string `json:"package_hash,omitempty"`
	Error       string `json:"error,omitempty"`
}

func (a *app) lockCommand() *cobra.Command {
	var f lockFlags
	cmd := &cobra.Command{
		Use:   "lock --dir DIR [NAME[@CONSTRAINT]...]",
		Short: "Record or verify the versions and SHA-256 sums of installed plugins",
		Long: `Record or verify the versions and SHA-256 sums of installed plugins.

With no names, it covers every plugin that is installed or locked. A locked plugin
keeps its version, unless a constraint excludes it, and must keep its sum; --upgrade
lifts both, and checks no signature. A plugin in a mirror's layout is locked with
every file in its directory. If any plugin fails, the file is left as it was. No
plugin is run.`,
		Example: `  goplugin lock --dir plugins --prefix acme-
  goplugin lock --dir plugins --prefix acme- --upgrade 'store@^1.2'
  goplugin lock --dir plugins --prefix acme- --verify`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.action(func(ctx context.Context, args []string) error { return a.lock(ctx, &f, args) }),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.finder.Dirs, "dir", nil, "a `directory` to search; repeatable, in order")
	flags.StringVar(&f.finder.Prefix, "prefix", "", "the `text` that starts each plugin's file name, such as acme-")
	flags.StringVar(&f.finder.Platform, "platform", "", "the `GOOS_GOARCH` that the files are for; the default is this machine's")
	flags.StringVar(&f.file, "file", "goplugin.lock", "the lock file's `path`")
	flags.BoolVar(&f.verify, "verify", false, "only check the files against the lock file")
	flags.BoolVar(&f.upgrade, "upgrade", false, "take the best installed version, and its present sum")
	cmd.MarkFlagsMutuallyExclusive("verify", "upgrade")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("dir"), cmd.MarkFlagDirname("dir")))
	return cmd
}

func (a *app) lock(ctx context.Context, f *lockFlags, args []string) error {
	if platform := f.finder.Platform; platform != "" && !lockfile.IsPlatform(platform) {
		return usageError("--platform: %q is not a platform; write one such as linux_amd64", platform)
	}
	wanted, err := parseWanted(args)
	if err != nil {
		return err
	}
	f.finder.Logger = a.newLogger(slog.LevelInfo)
	if !f.verify {
		f.awaitInstall(ctx)
	}
	lock, err := f.read()
	if err != nil {
		return err
	}
	if f.before, err = f.read(); err != nil {
		return err
	}
	f.finder.Lock = lock
	if f.finder, err = f.finder.Snapshot(); err != nil {
		return err
	}
	if err := f.warn(wanted); err != nil {
		return err
	}
	if len(wanted) == 0 {
		if wanted, err = f.everyPlugin(); err != nil {
			return err
		}
	}
	results, err := f.settleAll(ctx, wanted)
	if err != nil {
		return err
	}
	failures := 0
	for _, r := range results {
		if r.Error != "" {
			failures++
		}
	}
	if total := len(results); failures > 0 {
		// Nothing is written, so nothing has been locked.
		a.printLockResults(false, slices.DeleteFunc(results, func(r lockResult) bool { return r.Status == "locked" }))
		return fmt.Errorf("%d of %d plugins failed; %s was not changed", failures, total, f.file)
	}
	if slices.ContainsFunc(results, func(r lockResult) bool { return r.Status == "locked" }) {
		if err := lock.Write(f.file); err != nil {
			return err
		}
	}
	a.printLockResults(true, results)
	return nil
}

// awaitInstall lets an install that is under way finish, since it may have put packages in place
// that it has yet to lock. Writing the lock waits too, but silently and with no way to interrupt it.
func (f *lockFlags) awaitInstall(ctx context.Context) {
	waiting := func() { f.finder.Logger.Warn("waiting for another command that is changing " + f.file) }
	release, err := guard.Acquire(ctx, waiting, filepath.Dir(lockfile.Target(f.file)))
	if err == nil { // No install can be at work in a directory that cannot be locked.
		release()
	}
}

func (f *lockFlags) read() (*discovery.Lock, error) {
	if f.verify {
		return discovery.ReadLock(f.file)
	}
	return discovery.OpenLock(f.file)
}

// warn logs the directories that are missing, and the files that may not be used as the user
// expects.
func (f *lockFlags) warn(wanted []wantedPlugin) error {
	for _, dir := range f.finder.Dirs {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			f.finder.Logger.Warn("the directory " + dir + " does not exist; check --dir")
		}
	}
	var names []string
	for _, w := range wanted {
		names = append(names, w.name)
	}
	warnings, err := f.finder.Warnings(names...)
	for _, warning := range warnings {
		f.finder.Logger.Warn(warning)
	}
	return err
}

// everyPlugin returns the plugins that are installed or locked.
func (f *lockFlags) everyPlugin() (wanted []wantedPlugin, _ error) {
	installed, err := f.finder.List()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range installed {
		names = append(names, p.Name)
	}
	for _, entry := range f.finder.Lock.Entries() {
		names = append(names, entry.Name)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no executable in %s is named %sNAME or %[2]sNAME_vX.Y.Z; check --dir and --prefix", strings.Join(f.finder.Dirs, ", "), f.finder.Prefix)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		wanted = append(wanted, wantedPlugin{name: name})
	}
	return wanted, nil
}

// settleAll returns one result for each plugin. It fails only if ctx ends.
func (f *lockFlags) settleAll(ctx context.Context, wanted []wantedPlugin) (results []lockResult, _ error) {
	locked := map[discovery.LockEntry]bool{}
	for _, entry := range f.before.Entries() {
		locked[entry] = true
	}
	indexes, constraints := map[string]int{}, map[string]string{}
	for _, w := range wanted {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		result := f.settle(w, locked)
		if index, repeated := indexes[result.Name]; repeated {
			// A plugin in a mirror answers to several names, and must meet the constraints of them
			// all.
			w.constraint = bothConstraints(constraints[result.Name], w.constraint)
			results[index] = f.settle(w, locked)
		} else {
			indexes[result.Name] = len(results)
			results = append(results, result)
		}
		constraints[result.Name] = w.constraint
	}
	return results, ctx.Err()
}

// settle verifies one plugin against the lock, or adds it. locked is what the lock file had at the
// start.
func (f *lockFlags) settle(w wantedPlugin, locked map[discovery.LockEntry]bool) lockResult {
	find := f.finder.Record
	if f.verify {
		find = f.finder.Find
	} else if f.upgrade {
		find = f.finder.Upgrade
	}
	p, err := find(w.name, w.constraint)
	if err != nil {
		return lockResult{Name: w.name, Status: "failed", Error: err.Error()}
	}
	result := lockResult{Name: p.Name, Status: "locked", Version: p.Version, Platform: p.Platform, Path: p.Path, SHA256: p.SHA256, PackageHash: p.PackageHash}
	if f.verify || f.wasLocked(p, locked) {
		result.Status = "verified"
	}
	return result
}

// wasLocked reports whether the lock file described p at the start.
func (f *lockFlags) wasLocked(p discovery.Plugin, locked map[discovery.LockEntry]bool) bool {
	if p.PackageHash == "" {
		return locked[discovery.LockEntry{Name: p.Name, Version: p.Version, Platform: p.Platform, SHA256: p.SHA256}]
	}
	earlier := f.finder // An entry does not show the hash of a package, so the old lock is asked.
	earlier.Lock, earlier.Logger = f.before, slog.New(slog.DiscardHandler)
	found, err := earlier.Find(p.Name, "")
	return err == nil && found == p
}

func (a *app) printLockResults(ok bool, results []lockResult) {
	if a.json {
		a.printJSON(struct {
			OK      bool         `json:"ok"`
			Plugins []lockResult `json:"plugins"`
		}{ok, results})
		return
	}
	for _, r := range results {
		if r.Error != "" {
			a.printf("FAILED    %s\n", paragraph(r.Error))
		} else {
			a.printf("%-8s  %s %s %s\n", r.Status, strings.TrimSpace(r.Name+" "+r.Version), r.Platform, cmp.Or(r.PackageHash, "sha256:"+r.SHA256))
		}
	}
}
