package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/install"
)

// packageJSON has the fields of [install.Package].
type packageJSON struct {
	Address     string          `json:"address"`
	Version     string          `json:"version"`
	Previous    string          `json:"previous,omitempty"`
	Signer      string          `json:"signer,omitempty"`
	Confined    bool            `json:"confined"`
	Description string          `json:"description,omitempty"`
	Runtime     string          `json:"runtime,omitempty"`
	Services    []string        `json:"services,omitempty"`
	Protocols   []int           `json:"protocols,omitempty"`
	Needs       []string        `json:"needs,omitempty"`
	Unapproved  []string        `json:"unapproved,omitempty"`
	Warnings    []string        `json:"warnings,omitempty"`
	Surplus     []string        `json:"surplus,omitempty"`
	Config      json.RawMessage `json:"config,omitempty"`
}

func (a *app) showCommand() *cobra.Command {
	var (
		installer install.Installer
		keyFile   string
	)
	cmd := &cobra.Command{
		Use:   "show --prefix PREFIX [--from URL] [--dir DIR] ADDRESS[@CONSTRAINT]...",
		Short: "Show what a package is, who signed it and what it needs",
		Long: `Show what a package is, who signed it and what it needs.

It verifies the version that install would take, and neither installs nor runs it.
With --dir, a version that is installed there is read from the disk.`,
		Example: `  goplugin show --prefix acme- --from https://example.com/plugins example.com/acme/store@1.2.0
  goplugin show --prefix acme- --dir plugins store`,
		Args: needArgs(true, "ADDRESS"),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) (err error) {
		if installer.Keys, err = readKeys(cmd, keyFile); err != nil {
			return err
		}
		installer.Logger = a.newLogger(slog.LevelInfo)
		for _, arg := range args {
			p, err := installer.Show(ctx, arg)
			if err != nil {
				return classifyInstallError(err)
			}
			a.printPackage(p)
		}
		return nil
	})
	addDirFlags(cmd, &installer)
	addSourceFlags(cmd, &installer)
	addChoiceFlags(cmd, &installer, &keyFile)
	cobra.CheckErr(cmd.MarkFlagRequired("prefix"))
	return cmd
}

func (a *app) printPackage(p install.Package) {
	if a.json {
		a.printJSON(packageJSON(p))
		return
	}
	text := bytes.NewBufferString(p.String())
	if p.Config != nil {
		const label = "  config      "
		text.WriteString("\n" + label)
		_ = json.Indent(text, p.Config, strings.Repeat(" ", len(label)), "  ") // It has been checked.
	}
	for line := range strings.SplitSeq(text.String(), "\n") {
		a.printf("%s\n", line)
	}
}
