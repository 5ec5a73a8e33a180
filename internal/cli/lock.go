package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/discovery"
)

type lockFlags struct {
	finder          discovery.Finder
	file            string
	verify, upgrade bool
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
	Error    string `json:"error,omitempty"`
}

func (a *app) lockCommand() *cobra.Command {
	var f lockFlags
	cmd := &cobra.Command{
		Use:   "lock --dir DIR [NAME[@CONSTRAINT]...]",
		Short: "Record or verify the versions and SHA-256 sums of installed plugins",
		Long: `Record or verify the versions and SHA-256 sums of installed plugins.

With no names, it covers every plugin that is installed or locked. A locked plugin
keeps its version, unless a constraint excludes it, and must keep its sum; --upgrade
lifts both. If any plugin fails, the file is left as it was. No plugin is run.`,
		Example: `  goplugin lock --dir plugins --prefix acme-
  goplugin lock --dir plugins --prefix acme- --upgrade 'store@^1.2'
  goplugin lock --dir plugins --prefix acme- --verify`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.action(func(_ context.Context, args []string) error { return a.lock(&f, args) }),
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

func (a *app) lock(f *lockFlags, wanted []string) error {
	f.finder.Logger = a.newLogger(slog.LevelInfo)
	lock, err := discovery.ReadLock(f.file)
	if errors.Is(err, fs.ErrNotExist) && !f.verify {
		lock, err = new(discovery.Lock), nil
	}
	if err != nil {
		return err
	}
	if len(wanted) == 0 {
		if wanted, err = a.everyName(f, lock); err != nil {
			return err
		}
	}
	var results []lockResult
	before, failures := lock.Entries(), 0
	for _, arg := range wanted {
		name, constraint, _ := strings.Cut(arg, "@")
		result, err := f.settle(lock, name, constraint)
		if err != nil {
			result, failures = lockResult{Name: name, Status: "failed", Error: err.Error()}, failures+1
		}
		results = append(results, result)
	}
	if failures > 0 {
		// Nothing is written, so nothing has been locked.
		a.printLockResults(false, slices.DeleteFunc(results, func(r lockResult) bool { return r.Status == "locked" }))
		return fmt.Errorf("%d of %d plugins failed; %s was not changed", failures, len(wanted), f.file)
	}
	if !slices.Equal(before, lock.Entries()) {
		if err := lock.Write(f.file); err != nil {
			return err
		}
	}
	a.printLockResults(true, results)
	return nil
}

func (a *app) everyName(f *lockFlags, lock *discovery.Lock) ([]string, error) {
	installed, err := f.finder.List()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range installed {
		names = append(names, p.Name)
	}
	for _, entry := range lock.Entries() {
		names = append(names, entry.Name)
	}
	if len(names) == 0 {
		explaining := f.finder
		explaining.Logger = a.newLogger(slog.LevelDebug)
		_, _ = explaining.List() // This time it logs the files that it passes over.
		return nil, fmt.Errorf("no executable in %s is named %sNAME or %[2]sNAME_vX.Y.Z; check --dir and --prefix", strings.Join(f.finder.Dirs, ", "), f.finder.Prefix)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// settle verifies one plugin against the lock, or adds it.
func (f *lockFlags) settle(lock *discovery.Lock, name, constraint string) (lockResult, error) {
	finder := f.finder
	finder.Lock = lock
	find := finder.Record
	if f.verify {
		find = finder.Find
	} else if f.upgrade {
		find = finder.Upgrade
	}
	before := lock.Entries()
	p, err := find(name, constraint)
	result := lockResult{Name: p.Name, Status: "verified", Version: p.Version, Platform: p.Platform, Path: p.Path, SHA256: p.SHA256}
	if !slices.Equal(before, lock.Entries()) {
		result.Status = "locked"
	}
	return result, err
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
			a.printf("FAILED    %s\n", r.Error)
		} else {
			a.printf("%-8s  %s %s sha256:%s\n", r.Status, strings.TrimSpace(r.Name+" "+r.Version), r.Platform, r.SHA256)
		}
	}
}
