package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/cli/conform"
	"github.com/goplugin/goplugin/internal/cli/probe"
)

func (a *app) checkCommand() *cobra.Command {
	var flags targetFlags
	var against string
	cmd := &cobra.Command{
		Use:   "check BINARY",
		Short: "Check that a plugin, in any language, gets the protocol right",
		Long: `Check that a plugin, in any language, gets the protocol right.

It runs the plugin several times, and prints a line for each of: cookie, handshake,
negotiation, certificate, connection, authentication, health, reflection and
shutdown. If the plugin answers Hello, it goes on to goplugin's extensions, and runs
the plugin's start and shutdown hooks. Each failure says how to mend it. None of the
plugin's own methods is called.`,
		Example: `  goplugin check bin/greeter
  goplugin check bin/greeter --against released/greeter
  goplugin check --cookie GOPLUGIN_COOKIE=greet --protocol-version 1 ./greeter.py`,
		Args: needArgs(false, "BINARY"),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		return a.check(ctx, &flags, args[0], against)
	})
	flags.register(cmd)
	cmd.Flags().StringVar(&against, "against", "", "also compare the schema with that of this older binary or descriptor set `file`")
	return cmd
}

func (a *app) check(ctx context.Context, flags *targetFlags, path, against string) error {
	plugin, err := a.identify(ctx, flags, path)
	if err != nil {
		return err
	}
	var baseline *probe.Outline
	if against != "" {
		if baseline, err = a.readBaseline(ctx, flags, against); err != nil {
			return err
		}
	}
	var results []conform.Result
	var failed []string
	record := func(result conform.Result) {
		results = append(results, result)
		if result.Status == conform.Fail && !slices.Contains(failed, result.Name) {
			failed = append(failed, result.Name)
		}
		if !a.json {
			a.printResult(result)
		}
	}
	for result, err := range conform.Checks(ctx, plugin) {
		if err != nil {
			return err
		}
		record(result)
	}
	if baseline != nil {
		for _, result := range compareSchemas(ctx, baseline, plugin) {
			record(result)
		}
	}
	if a.json {
		a.printJSON(struct {
			OK     bool             `json:"ok"`
			Checks []conform.Result `json:"checks"`
		}{len(failed) == 0, results})
	}
	if len(failed) > 0 {
		return fmt.Errorf("%s failed: %s", path, strings.Join(failed, ", "))
	}
	return nil
}

func (a *app) printResult(result conform.Result) {
	status := string(result.Status)
	if result.Status == conform.Fail {
		status = "FAIL"
	}
	a.printf("%s  %-14s  %s\n", status, result.Name, paragraph(result.Detail))
	if result.Fix != "" {
		a.printf("      fix: %s\n", result.Fix)
	}
}
