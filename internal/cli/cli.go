// Package cli is the goplugin command: its flags, its output and its exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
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
	root.PersistentPreRunE = func(cmd *cobra.Command, operands []string) error {
		return checkCommandLine(cmd, args, operands)
	}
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
