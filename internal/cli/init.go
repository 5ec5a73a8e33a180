package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/cli/scaffold"
)

func (a *app) initCommand() *cobra.Command {
	project := scaffold.Project{Dir: ".", Version: version()}
	cmd := &cobra.Command{
		Use:   "init [--lang LANGUAGE] [--runtime DIR] MODULE",
		Short: "Write a working host and plugin into the current directory",
		Long: `Write a working host and plugin into the current directory.

The project has a .proto file, its buf configuration and generated code, a host, a
plugin, a test, and a Makefile with run, test and breaking. No file is ever overwritten,
and a .gitignore only gains the lines that it lacks.

The host is in Go. With a plugin in Go too, the project needs nothing else. A plugin in
TypeScript needs make, Node and npm, and one in Python needs make, Python and protoc.`,
		Example: `  goplugin init --runtime ../goplugin example.com/hello
  goplugin init --lang python --runtime ../goplugin example.com/hello`,
		Args:              needArgs(false, "MODULE"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, args []string) error {
			project.Module = args[0]
			return a.init(ctx, project)
		}),
	}
	cmd.Flags().StringVar(&project.RuntimeDir, "runtime", "", "use the copy of the goplugin module in this `directory`")
	cobra.CheckErr(cmd.MarkFlagDirname("runtime"))
	cmd.Flags().StringVar(&project.Language, "lang", "go", "write the plugin in this `language`: "+strings.Join(scaffold.Languages(), ", "))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("lang", cobra.FixedCompletions(scaffold.Languages(), cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (a *app) init(ctx context.Context, project scaffold.Project) error {
	if err := project.Validate(); err != nil {
		return exitError{exitUsage, err}
	}
	sources, err := project.Write(ctx)
	if err != nil {
		return err
	}
	if !a.json {
		a.printWritten(sources)
		_, _ = fmt.Fprintln(a.stderr, "Generating code. The first time, Go builds buf, which takes a few minutes.") // It is only progress.
	}
	generated, err := project.Generate(ctx)
	if err != nil {
		return err
	}
	workspace := project.BlockingWorkspace(ctx)
	if a.json {
		a.printJSON(struct {
			Module    string   `json:"module"`
			Files     []string `json:"files"`
			Workspace string   `json:"workspace,omitempty"`
		}{project.Module, append(sources, generated...), workspace.Path})
		return nil
	}
	a.printWritten(generated)
	if workspace.Listed {
		a.printf("\n%s lists this module, but go commands fail under it:\n  %s\n",
			workspace.Path, paragraph(workspace.Refusal))
	} else if workspace.Path != "" {
		a.printf("\n%s does not list this module. make ignores it, but before you run go commands here, run:\n  go work use .\n", workspace.Path)
	}
	a.printf("\nNext:\n  make run    build the host and the plugin, and make a call\n  make test   test the plugin\n")
	return nil
}

func (a *app) printWritten(names []string) {
	for _, name := range names {
		a.printf("wrote %s\n", name)
	}
}
