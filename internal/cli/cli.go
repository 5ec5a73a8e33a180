// Package cli is the goplugin command: its flags, its output and its exit statuses.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/runtime/logs"
)

// The exit statuses. Scripts rely on them, so none may change.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitNoStart     = 3
	exitInterrupted = 130
)

// exitError is the error of a command that has run, with the exit status that it calls for.
type exitError struct {
	status int
	error
}

func (e exitError) Unwrap() error { return e.error }

// flagNames replaces the Go options that the runtime's errors recommend with this command's flags.
var flagNames = strings.NewReplacer(
	"goplugin.WithInsecurePlaintext", "--plaintext",
	"goplugin.WithStartTimeout", "--start-timeout",
	"it must pass a binding to goplugin.WithHostServices", "stand in for it with --host-reply",
)

// app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
	// writeErr is the first failure to write to stdout.
	writeErr error
}

// Run runs the command and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // With nil, cobra would read os.Args.
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, ran := errors.AsType[exitError](err)
	switch {
	case ctx.Err() != nil:
		exit = exitError{exitInterrupted, errors.New("interrupted")}
	case !ran:
		exit = exitError{exitUsage, fmt.Errorf("%s\nRun '%s --help' for usage", strings.TrimSpace(err.Error()), cmd.CommandPath())}
		// Parsing stops at the first mistake, which may come before this flag.
		a.json = a.json || slices.Contains(args, "--json")
	}
	a.report(exit.error)
	return exit.status
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "goplugin",
		Short: "Write, try out and ship plugins",
		Long: `Write, try out and ship plugins.

Exit statuses:
  0    success
  1    the call, a check, the verification or the command failed
  2    the command line or a request is wrong
  3    the plugin could not be identified or started
  130  interrupted`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("goplugin {{.Version}}\n")
	root.Flags().Bool("version", false, "print the version")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print results, errors and logs as JSON, one value on each line")
	addGroup(root, "write", "Writing plugins:", a.writingCommands())
	addGroup(root, "ship", "Shipping and installing plugins:", a.shippingCommands())
	return root
}

func addGroup(root *cobra.Command, id, title string, commands []*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: id, Title: title})
	for _, command := range commands {
		command.GroupID = id
		root.AddCommand(command)
	}
}

// action gives every error of a command an exit status. An error without one must
// then be cobra's, and so is about usage.
func (a *app) action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd.Context(), args)
		if err == nil {
			err = a.writeErr
		}
		if err == nil {
			return nil
		}
		if classified, ok := errors.AsType[exitError](err); ok {
			return exitError{classified.status, err}
		}
		return exitError{exitFailed, err}
	}
}

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// needArgs names what is missing, which cobra's own validators do not.
func needArgs(variadic bool, names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names) && !variadic:
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) newLogger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

// printf escapes control characters, because much of what is printed comes from a plugin.
func (a *app) printf(format string, args ...any) {
	if _, err := io.WriteString(a.stdout, logs.Printable(fmt.Sprintf(format, args...), "\n\t")); a.writeErr == nil {
		a.writeErr = err
	}
}

// printJSON writes one line under --json, and otherwise indents.
func (a *app) printJSON(value any) {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	if !a.json {
		encoder.SetIndent("", "  ")
	}
	if err := encoder.Encode(value); a.writeErr == nil {
		a.writeErr = err
	}
}

// report prints an error on stderr. If that fails, there is nowhere left to say so.
func (a *app) report(err error) {
	report := struct {
		Error   string            `json:"error"`
		Code    string            `json:"code,omitempty"`
		Details []json.RawMessage `json:"details,omitempty"`
	}{Error: flagNames.Replace(err.Error())}
	text := report.Error
	if failure, ok := errors.AsType[*callError](err); ok {
		report.Code, report.Details = failure.code.String(), failure.details
		text = fmt.Sprintf("%s: %s", report.Code, text)
		for _, detail := range failure.details {
			text += "\n\t" + string(detail)
		}
	}
	if a.json {
		_ = json.NewEncoder(a.stderr).Encode(report)
		return
	}
	_, _ = fmt.Fprintln(a.stderr, "goplugin:", logs.Printable(text, "\n\t"))
}
