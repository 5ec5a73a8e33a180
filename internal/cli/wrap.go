package cli

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/wrap/generate"
)

func (a *app) wrapCommand() *cobra.Command {
	var config generate.Config
	var check bool
	cmd := &cobra.Command{
		Use:   "wrap --type A[,B] [DIR]",
		Short: "Make plugins of a package's Go interfaces",
		Long: `Make plugins of a package's Go interfaces.

For package search in DIR, or in the current directory, it writes the sub-package
searchplugin: a .proto file, its messages, and Serve, Launch, Bind and Dispense
functions for each interface. It needs only Go.

Commit the .proto. The next run keeps its field numbers, and refuses a change that
would break released plugins. After an error, nothing is written.`,
		Example: `  //go:generate go tool goplugin wrap --type Finder
  goplugin wrap --type Finder,Indexer --check ./search`,
		Args: func(cmd *cobra.Command, args []string) error {
			return needArgs(false)(cmd, args[min(1, len(args)):])
		},
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
		RunE: a.action(func(ctx context.Context, args []string) error {
			if len(config.Types) == 0 {
				return usageError("--type is missing; name the interfaces, as in --type Finder")
			}
			config.Dir = append(args, ".")[0]
			return a.wrap(ctx, config, check)
		}),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&config.Types, "type", nil, "the `names` of the interfaces")
	flags.StringSliceVar(&config.Omit, "omit", nil, "leave out these fields and methods, whose `names` are like package.Type.Name")
	flags.StringSliceVar(&config.Register, "register", nil,
		"let an interface such as any hold these types by value, whose `names` are like package.Type")
	flags.StringSliceVar(&config.Optional, "optional", nil,
		"give a proxy these interfaces if its value has them, as `Interface=A,B`")
	flags.StringVar(&config.ProtoPackage, "proto-package", "", "the protobuf `package`, which sets the cookie and the version (default: as before, or else NAME.v1)")
	flags.BoolVar(&check, "check", false, "write nothing, and fail if a file is stale")
	return cmd
}

func (a *app) wrap(ctx context.Context, config generate.Config, check bool) error {
	output, err := generate.Generate(ctx, config)
	if err != nil {
		return err
	}
	stale, err := output.Stale()
	if err != nil {
		return err
	}
	paths := make([]string, len(stale))
	for i, file := range stale {
		paths[i] = generate.Shorten(filepath.Join(output.Dir, file.Name))
	}
	if check && len(stale) > 0 {
		return fmt.Errorf("stale or missing: %s; run the command without --check", strings.Join(paths, ", "))
	}
	if err := output.Write(stale); err != nil {
		return err
	}
	if a.json {
		a.printJSON(struct {
			Files    []string `json:"files"`
			Warnings []string `json:"warnings"`
		}{paths, append([]string{}, output.Warnings...)})
		return nil
	}
	for _, warning := range output.Warnings {
		_, _ = fmt.Fprintln(a.stderr, "goplugin: warning:", plaintext.Indented(warning)) // There is nowhere to report that this failed.
	}
	a.printWritten(paths)
	return nil
}

// wrappedError returns the error that a method of a wrapped interface has put beside its results.
// It returns nil for any other response.
func wrappedError(response protoreflect.Message) error {
	field := response.Descriptor().Fields().ByName("error")
	if field == nil || field.Message() == nil || field.Cardinality() == protoreflect.Repeated {
		return nil
	}
	failure, fields := response.Get(field).Message(), field.Message().Fields()
	text, code, sentinels := fields.ByName("message"), fields.ByName("code"), fields.ByName("sentinels")
	if text == nil || code == nil || sentinels == nil || code.Kind() != protoreflect.Uint32Kind || code.IsList() ||
		proto.Size(failure.Interface()) == 0 {
		return nil
	}
	return fault.New(cmp.Or(codes.Code(failure.Get(code).Uint()), codes.Unknown), //nolint:gosec // It is a uint32.
		"%s", cmp.Or(failure.Get(text).String(), "the response has an error"))
}
