package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// listing is the JSON of one plugin.
type listing struct {
	Address    string   `json:"address"`
	Installed  []string `json:"installed"`
	Locked     string   `json:"locked,omitempty"`
	Constraint string   `json:"constraint,omitempty"`
	Newer      string   `json:"newer,omitempty"`
	Latest     string   `json:"latest,omitempty"`
	Source     string   `json:"source,omitempty"`
	Signer     string   `json:"signer,omitempty"`
	Confined   bool     `json:"confined"`
	Error      string   `json:"error,omitempty"`
}

func (a *app) listCommand() *cobra.Command {
	var installer install.Installer
	cmd := &cobra.Command{
		Use:   "list --dir DIR --prefix PREFIX",
		Short: "Show which versions are installed, locked and newer",
		Long: `Show which versions are installed, locked and newer.

NEWER is what 'install --upgrade' would take, and LATEST is the highest release,
whatever the constraint. If a source cannot be asked, the rest is still shown.`,
		Example: `  goplugin list --dir plugins --prefix acme-`,
		Args:    needArgs(false),
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.list(ctx, installer) }),
	}
	addDirFlags(cmd, &installer)
	addSourceFlags(cmd, &installer)
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("dir"), cmd.MarkFlagRequired("prefix")))
	return cmd
}

func (a *app) list(ctx context.Context, installer install.Installer) error {
	installer.Logger = a.newLogger(slog.LevelInfo)
	found, err := installer.List(ctx)
	if err != nil {
		return classifyInstallError(err)
	}
	plugins := []listing{}
	var failures []error
	for _, l := range found {
		plugin := listing{
			l.Address, append([]string{}, l.Installed...), l.Locked, l.Constraint, l.Newer, l.Latest, l.Source,
			l.Signer, l.Confined, "",
		}
		if l.Err != nil {
			plugin.Error = l.Err.Error()
			failures = append(failures, fmt.Errorf("look for newer versions of %s: %w", l.Address, l.Err))
		}
		plugins = append(plugins, plugin)
	}
	switch {
	case a.json:
		a.printJSON(struct {
			Plugins []listing `json:"plugins"`
		}{plugins})
	case len(plugins) == 0:
		a.printf("no plugin is installed in %s, or locked in %s\n", installer.Dir, installer.LockFile)
	default:
		for row := range strings.Lines(tabulate(plugins)) {
			a.printf("%s\n", strings.TrimSuffix(row, "\n"))
		}
	}
	return errors.Join(failures...)
}

func tabulate(plugins []listing) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	// Writing to a strings.Builder cannot fail.
	_, _ = fmt.Fprintln(table, "PLUGIN\tINSTALLED\tLOCKED\tCONSTRAINT\tNEWER\tLATEST\tSIGNER\tRUNS")
	for _, p := range plugins {
		if p.Error != "" {
			p.Newer, p.Latest = "?", "?"
		}
		if p.Source != "" {
			p.Signer = cmp.Or(p.Signer, "unsigned")
		}
		runs := "unconfined"
		if p.Confined {
			runs = "confined"
		}
		cells := []string{
			p.Address, strings.Join(p.Installed, ","), p.Locked, p.Constraint, p.Newer, p.Latest, p.Signer, runs,
		}
		for i, cell := range cells {
			cells[i] = cmp.Or(plaintext.Line(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	return text.String()
}
