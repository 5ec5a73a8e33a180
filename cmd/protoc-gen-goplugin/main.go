// Command protoc-gen-goplugin is a plugin for buf and protoc that turns each
// protobuf service into an interface in Go, TypeScript or Python, with the code
// to serve it from one process and call it from another. Run it with --help
// for its parameters.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen"
	protofiles "github.com/goplugin/goplugin/proto"
)

const usage = `protoc-gen-goplugin generates plugin code from protobuf services, in Go,
TypeScript or Python. buf or protoc runs it, beside protoc-gen-go, protoc-gen-es
or --python_out:

  protoc --go_out=. --goplugin_out=. --goplugin_opt=PARAMETER,... FILE.proto

or, in buf.gen.yaml:

  plugins:
    - local: [go, tool, protoc-gen-goplugin]
      out: .

Flags, for running it by hand:
  --write-protos DIR  copy goplugin/v1/options.proto and handles.proto into an import root
  --version           print the version
  --help              print this text

Parameters, all optional:
`

func main() {
	flags := flag.NewFlagSet("protoc-gen-goplugin", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	showVersion := flags.Bool("version", false, "")
	protoDir := flags.String("write-protos", "", "")

	err := flags.Parse(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage, gen.ParameterHelp())
		return
	case err != nil:
		misused(err.Error())
	case flags.NArg() > 0:
		misused(fmt.Sprintf("unexpected argument %q", flags.Arg(0)))
	case flags.NFlag() > 1:
		misused("give only one of --version and --write-protos")
	case flags.NFlag() == 1 && !*showVersion && *protoDir == "":
		misused("--write-protos needs a directory")
	case *showVersion:
		fmt.Println("protoc-gen-goplugin", version())
	case *protoDir != "":
		err = writeProtos(*protoDir)
	case term.IsTerminal(int(os.Stdin.Fd())):
		misused("standard input is a terminal, not a request from buf or protoc")
	default:
		err = generate()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "protoc-gen-goplugin:", err)
		os.Exit(1)
	}
}

func misused(problem string) {
	fmt.Fprintf(os.Stderr, "protoc-gen-goplugin: %s\n\n%s%s", problem, usage, gen.ParameterHelp())
	os.Exit(2)
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func writeProtos(dir string) error {
	written, err := protofiles.Write(dir)
	for _, path := range written {
		fmt.Println("wrote", path)
	}
	return err
}

func generate() error {
	// The process is short-lived and formatting makes much garbage.
	debug.SetGCPercent(400)
	in, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	req := new(pluginpb.CodeGeneratorRequest)
	if err := proto.Unmarshal(in, req); err != nil || len(in) == 0 {
		misused("standard input is not a request from buf or protoc")
	}
	for _, warning := range gen.Warnings(req, os.DirFS(".")) {
		fmt.Fprintln(os.Stderr, "protoc-gen-goplugin: warning:", warning)
	}
	out, err := proto.Marshal(gen.Generate(req))
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(out)
	return err
}
