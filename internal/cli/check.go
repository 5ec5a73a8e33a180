package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/cli/conform"
)

func (a *app) checkCommand() *cobra.Command {
	var flags targetFlags
	cmd := &cobra.Command{
		Use:   "check BINARY",
		Short: "Check that a plugin, in any language, gets the protocol right",
		Long: `Check that a plugin, in any language, gets the protocol right.

It runs the plugin several times, and prints a line for each of: cookie, handshake,
negotiation, certificate, connection, authentication, health, reflection and
shutdown. Each failure says how to mend it. None of the plugin's own methods is called.`,
		Example: `  goplugin check bin/greeter
  goplugin check --cookie GOPLUGIN_COOKIE=greet --protocol-version 1 ./greeter.py`,
		Args: needArgs(false, "BINARY"),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.check(ctx, &flags, args[0]) }),
	}
	flags.register(cmd)
	return cmd
}

func (a *app) check(ctx context.Context, flags *targetFlags, path string) error {
	plugin, err := a.identify(ctx, flags, path)
	if err != nil {
		return err
	}
	var results []conform.Result
	var failed []string
	for result, err := range conform.Checks(ctx, plugin) {
		if err != nil {
			return err
		}
		if results = append(results, result); result.Status == conform.Fail {
			failed = append(failed, result.Name)
		}
		if !a.json {
			a.printResult(result)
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
	a.printf("%s  %-14s  %s\n", status, result.Name, result.Detail)
	if result.Fix != "" {
		a.printf("      fix: %s\n", result.Fix)
	}
}
