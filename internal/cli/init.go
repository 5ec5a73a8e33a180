package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/cli/scaffold"
	"github.com/goplugin/goplugin/internal/plaintext"
)

func (a *app) initCommand() *cobra.Command {
	project := scaffold.Project{Dir: ".", Version: version()}
	var contract scaffold.ContractRequest
	cmd := &cobra.Command{
		Use:   "init [--plugin-for FILE.proto [--service NAME]] [--lang LANGUAGE] [--runtime DIR] MODULE",
		Short: "Write a working plugin, and perhaps its host, into the current directory",
		Long: `Write a working plugin, and perhaps its host, into the current directory.

The project has a .proto file, its buf configuration and generated code, a Go host, a
plugin, a test, and a Makefile with run, test and breaking.

With --plugin-for, the plugin is for someone else's host. The project has a copy of that
.proto file and its imports, a handler for each method, a manifest, a test, and a
Makefile with test and publish. Imports are looked for in each --proto-path, and then in
the directories above the file.

No file is ever overwritten, and a .gitignore only gains the lines that it lacks.

Every project needs Go. A plugin in TypeScript also needs make, Node and npm, and one in
Python needs make, Python and protoc.`,
		Example: `  goplugin init --runtime ../goplugin example.com/hello
  goplugin init --plugin-for ../host/proto/acme/v1/store.proto --lang python example.com/you/store`,
		Args:              needArgs(false, "MODULE"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, args []string) error {
			project.Module = args[0]
			return a.init(ctx, project, contract)
		}),
	}
	cmd.Flags().StringVar(&contract.File, "plugin-for", "", "write only a plugin, for a service in this .proto `file`")
	cobra.CheckErr(cmd.MarkFlagFilename("plugin-for", "proto"))
	cmd.Flags().StringVar(&contract.Service, "service", "", "the `name` of that service, if the file has several")
	cmd.Flags().StringArrayVarP(&contract.ImportDirs, "proto-path", "I", nil,
		"also look for that file's imports in this `directory`; repeatable")
	cobra.CheckErr(cmd.MarkFlagDirname("proto-path"))
	cmd.Flags().StringVar(&project.RuntimeDir, "runtime", "", "use the copy of the goplugin module in this `directory`")
	cobra.CheckErr(cmd.MarkFlagDirname("runtime"))
	cmd.Flags().StringVar(&project.Language, "lang", "go", "write the plugin in this `language`: "+strings.Join(scaffold.Languages(), ", "))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("lang", cobra.FixedCompletions(scaffold.Languages(), cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (a *app) init(ctx context.Context, project scaffold.Project, contract scaffold.ContractRequest) error {
	err := project.Validate()
	if err != nil {
		return exitError{exitUsage, err}
	}
	if contract.File != "" {
		if project.Contract, err = contract.Read(ctx); err != nil {
			return exitError{exitUsage, err}
		}
	} else if contract.Service != "" || len(contract.ImportDirs) > 0 {
		return usageError("--service and --proto-path go with --plugin-for FILE.proto")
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
	if project.Contract != nil {
		a.printf("\nNext, fill in the handlers, and run:\n  make test\n  make publish PREFIX=... VERSION=1.0.0\n")
		return nil
	}
	a.printf("\nNext:\n  make run    build the host and the plugin, and make a call\n  make test   test the plugin\n")
	return nil
}

func (a *app) printWritten(names []string) {
	for _, name := range names {
		a.printf("wrote %s\n", plaintext.Line(name))
	}
}
