package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/install/signature"
)

// installResult is the JSON of one plugin that was installed or removed.
type installResult struct {
	Address  string `json:"address"`
	Status   string `json:"status"`
	Version  string `json:"version,omitempty"`
	Previous string `json:"previous,omitempty"`
	Platform string `json:"platform,omitempty"`
	Path     string `json:"path,omitempty"`
	Source   string `json:"source,omitempty"`
	Signer   string `json:"signer,omitempty"`
	Hash     string `json:"hash,omitempty"`
	SetAside string `json:"set_aside,omitempty"`
	Confined bool   `json:"confined,omitempty"`
}

// addDirFlags adds the flags that say where the plugins and their lock are.
func addDirFlags(cmd *cobra.Command, installer *install.Installer) {
	flags := cmd.Flags()
	flags.StringVar(&installer.Dir, "dir", "", "the `directory` of the installed plugins")
	flags.StringVar(&installer.Prefix, "prefix", "", "the `text` that starts each plugin's file name, such as acme-")
	flags.StringVar(&installer.LockFile, "file", "goplugin.lock", "the lock file's `path`")
	flags.StringVar(&installer.Platform, "platform", "", "the `GOOS_GOARCH` that the files are for; the default is this machine's")
	cobra.CheckErr(cmd.MarkFlagDirname("dir"))
	cmd.ValidArgsFunction = cobra.NoFileCompletions
}

// addSourceFlags adds the flags that say where to look for releases.
func addSourceFlags(cmd *cobra.Command, installer *install.Installer) {
	flags := cmd.Flags()
	flags.StringVar(&installer.From, "from", "",
		"the `source`: a mirror's URL or directory, oci://HOST/REPOSITORY or github+https://HOST; "+
			"the default is the locked one, or the address's host")
	flags.BoolVar(&installer.Offline, "offline", false, "ask no server")
}

func (a *app) installCommand() *cobra.Command {
	var (
		installer                  install.Installer
		keyFile                    string
		upgrade, rollback, approve bool
	)
	cmd := &cobra.Command{
		Use:   "install --dir DIR --prefix PREFIX [--from URL] [--key FILE] [ADDRESS[@CONSTRAINT]...]",
		Short: "Download, verify and lock plugins",
		Long: `Download, verify and lock plugins.

ADDRESS is HOST/NAMESPACE/NAME, or github.com/OWNER/REPOSITORY for a repository's releases.
With no addresses, it installs exactly what is locked, and asks no server if that is
there already. If any plugin fails, nothing is changed. No plugin is run.

A package that needs more than the lock has approved is shown, and must be approved:
on a terminal by your answer, and elsewhere by --approve.`,
		Example: `  goplugin install --dir plugins --prefix acme- --from https://example.com/plugins 'example.com/acme/store@^1.2'
  goplugin install --dir plugins --prefix acme-
  goplugin install --dir plugins --prefix acme- --upgrade`,
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) (err error) {
		if installer.Keys, err = readKeys(cmd, keyFile); err != nil {
			return err
		}
		installer.Approve = a.approver(approve)
		switch {
		case upgrade:
			return a.change(ctx, installer, install.Installer.Upgrade, args)
		case rollback:
			return a.change(ctx, installer, install.Installer.Rollback, args)
		}
		return a.change(ctx, installer, install.Installer.Install, args)
	})
	addDirFlags(cmd, &installer)
	addSourceFlags(cmd, &installer)
	addChoiceFlags(cmd, &installer, &keyFile)
	cmd.Flags().BoolVar(&upgrade, "upgrade", false, "take the best version that meets the constraint")
	cmd.Flags().BoolVar(&rollback, "rollback", false, "return to the version that was locked before, with its grants")
	cmd.Flags().BoolVar(&approve, "approve", false, "grant what each package needs, without asking")
	cmd.MarkFlagsMutuallyExclusive("upgrade", "rollback")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("dir"), cmd.MarkFlagRequired("prefix")))
	return cmd
}

// addChoiceFlags adds the flags that say which releases are acceptable.
func addChoiceFlags(cmd *cobra.Command, installer *install.Installer, keyFile *string) {
	cmd.Flags().StringVar(keyFile, "key", "", "require a signature by one of the public OpenPGP keys in this `file`")
	cmd.Flags().IntSliceVar(&installer.Protocols, "protocol-version", nil,
		"pass over a release that speaks none of these protocol `versions`")
}

// approver shows each package that needs approval, and asks about it unless it is approved already.
func (a *app) approver(approved bool) func(context.Context, install.Package) (bool, error) {
	return func(ctx context.Context, p install.Package) (bool, error) {
		stdin, isFile := a.stdin.(*os.File)
		if isFile && term.IsTerminal(int(stdin.Fd())) && !approved && !a.json {
			return install.Prompt(stdin, a.stderr)(ctx, p)
		}
		if a.json {
			a.newLogger(slog.LevelInfo).Info("needs approval", "package", packageJSON(p))
		} else if _, err := fmt.Fprintln(a.stderr, p); err != nil {
			return false, err
		}
		if !approved {
			return false, fmt.Errorf("version %s is %w; read its needs above, and pass --approve to grant them",
				p.Version, install.ErrNotApproved)
		}
		return true, nil
	}
}

func (a *app) removeCommand() *cobra.Command {
	var installer install.Installer
	cmd := &cobra.Command{
		Use:   "remove --dir DIR ADDRESS[@VERSION]...",
		Short: "Delete installed plugins, and take them out of the lock",
		Long: `Delete installed plugins, and take them out of the lock.

With a version, it deletes only that one, which must not be the locked version.
The files of every platform go. Files that no install put there are set aside.`,
		Example: `  goplugin remove --dir plugins example.com/acme/store
  goplugin remove --dir plugins example.com/acme/store@1.1.0`,
		Args: needArgs(true, "ADDRESS"),
		RunE: a.action(func(ctx context.Context, args []string) error {
			return a.change(ctx, installer, install.Installer.Remove, args)
		}),
	}
	addDirFlags(cmd, &installer)
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}

// readKeys checks the file here, so that the error names it, and so that an empty file is not taken
// for no key.
func readKeys(cmd *cobra.Command, path string) ([]byte, error) {
	if !cmd.Flags().Changed("key") {
		return nil, nil
	}
	if err := checkKeyPath("--key", path); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--key: %w", err)
	}
	if _, err := signature.ReadKeys(content); err != nil {
		return nil, fmt.Errorf("--key %s: %w", path, err)
	}
	return content, nil
}

// An operation is one of the methods of [install.Installer] that change the directory and the lock.
type operation func(install.Installer, context.Context, ...string) ([]install.Result, error)

func (a *app) change(ctx context.Context, installer install.Installer, do operation, args []string) error {
	display := a.newProgress()
	installer.Logger, installer.Progress = display.logger(), display.show
	closeDisplay, approve := sync.OnceFunc(display.close), installer.Approve
	installer.Approve = func(ctx context.Context, p install.Package) (bool, error) {
		closeDisplay() // The downloads have ended, and a redraw would overwrite the question.
		return approve(ctx, p)
	}
	results, err := do(installer, ctx, args...)
	closeDisplay()
	if err != nil {
		return classifyInstallError(err)
	}
	if a.json {
		plugins := []installResult{}
		for _, r := range results {
			plugins = append(plugins, installResult{
				r.Address, string(r.Status), r.Version, r.Previous, r.Platform, r.Path, r.Source, r.Signer, r.Hash,
				r.SetAside, r.Confined,
			})
		}
		a.printJSON(struct {
			Plugins []installResult `json:"plugins"`
		}{plugins})
		return nil
	}
	for _, r := range results {
		line := strings.TrimSpace(r.Address + " " + r.Version)
		if r.Previous != "" {
			line += " (was " + r.Previous + ")"
		}
		if r.Status != install.Removed {
			line += ", " + describeSigner(r.Signer)
		}
		if r.Confined {
			line += ", confined"
		}
		a.printf("%-9s  %s\n", r.Status, line)
		if r.SetAside != "" {
			a.printf("           files that were added or changed are now in %s\n", r.SetAside)
		}
	}
	return nil
}

func classifyInstallError(err error) error {
	if errors.Is(err, install.ErrArgument) {
		return exitError{exitUsage, err}
	}
	return err
}
