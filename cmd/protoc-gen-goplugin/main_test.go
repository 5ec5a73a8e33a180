package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin/internal/gen"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestHelpAndVersion(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	checkContains(t, p.run(testtool.Generator(t), "--help"), "--goplugin_out", "--write-protos", gen.ParameterHelp())
	if out := p.run(testtool.Generator(t), "--version"); !regexp.MustCompile(`^protoc-gen-goplugin (v\d\S+|\(devel\))\n$`).MatchString(out) {
		t.Errorf("--version printed %q, want the command's name and a version", out)
	}
}

func TestMisuseShowsUsage(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	checkContains(t, p.fail(testtool.Generator(t), "greet.proto"), `unexpected argument "greet.proto"`, usage)
	checkContains(t, p.fail(testtool.Generator(t), "--preset=pulumi"), "not defined: -preset", usage)
	checkContains(t, p.fail(testtool.Generator(t)), "standard input is not a request", usage)

	cmd := exec.Command(testtool.Generator(t))
	cmd.Stdin = bytes.NewBufferString(`syntax = "proto3";`)
	out, _ := cmd.CombinedOutput()
	checkContains(t, string(out), "standard input is not a request", usage)
}

func TestTerminalShowsUsage(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does the first end of a pseudo-terminal count as a terminal")
	}
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("no pseudo-terminals here: %v", err)
	}
	t.Cleanup(func() { _ = terminal.Close() })
	cmd := exec.CommandContext(t.Context(), testtool.Generator(t))
	cmd.Stdin = terminal
	out, _ := cmd.CombinedOutput()
	checkContains(t, string(out), "standard input is a terminal", usage)
}

func TestWriteProtos(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.write("goplugin/v1/options.proto", "an older copy")
	p.run(testtool.Generator(t), "--write-protos", ".")
	root := project{t, filepath.Join(testtool.Root(t), "proto")}
	checkSameFiles(t, p.files(""), map[string]string{
		"goplugin/v1/handles.proto": root.read("goplugin/v1/handles.proto"),
		"goplugin/v1/options.proto": root.read("goplugin/v1/options.proto"),
	})

	p.write("file", "")
	checkContains(t, p.fail(testtool.Generator(t), "--write-protos", "file"), "mkdir file")
}

// The project follows docs/reference/generator.md: go generate, go tool and managed mode.
func TestGoGenerateWithManagedMode(t *testing.T) {
	t.Setenv("PATH", filepath.Dir(testtool.Buf(t))+string(os.PathListSeparator)+os.Getenv("PATH"))
	p := newModule(t, "example.com/app")
	p.write("buf.yaml", bufConfig("proto"))
	p.write("proto/copy/v1/copy.proto", `syntax = "proto3";
package copy.v1;
import "goplugin/v1/handles.proto";
import "goplugin/v1/options.proto";
option (goplugin.v1.file).protocol_version = 4;
message Job { goplugin.v1.ReaderHandle source = 1; }
service Copier { rpc Copy(Job) returns (goplugin.v1.WriterHandle); }
`)
	p.write("main.go", `package main

//go:generate go tool protoc-gen-goplugin --write-protos proto
//go:generate buf generate

import (
	"fmt"

	"example.com/app/gen/copy/v1/copyv1plugin"
)

func main() { fmt.Print(copyv1plugin.CopierSpec.Protocol.Version) }
`)
	const config = `version: v2
inputs:
  - directory: .
    exclude_paths: [proto/goplugin]
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-goplugin]
    out: gen
    opt: paths=source_relative
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/app/gen
`
	const fix = "  disable:\n    - path: goplugin/v1\n"

	p.write("buf.gen.yaml", config)
	checkContains(t, p.fail("go", "generate", "main.go"), "its Go package must stay", "managed:\n"+fix)

	p.write("buf.gen.yaml", config+fix)
	p.run("go", "generate", "main.go")
	if got := p.run("go", "run", "."); got != "4" {
		t.Errorf("the program printed %q, want the option's version, 4", got)
	}
}

func TestBadOptionsAreReportedAtTheirLines(t *testing.T) {
	t.Parallel()
	for name, generate := range map[string]func(project) string{
		"buf": func(p project) string {
			return p.fail(testtool.Buf(p), "generate", "--template", bufTemplate(p.T, bufPlugin{Local: testtool.Generator(p), Out: "."}))
		},
		"protoc": func(p project) string {
			return p.fail(testtool.Require(p, "protoc"), "--plugin=protoc-gen-goplugin="+testtool.Generator(p), "--goplugin_out=.", "good.proto", "bad.proto")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t)
			p.run(testtool.Generator(t), "--write-protos", ".")
			p.write("buf.yaml", bufConfig("."))
			p.write("good.proto", `syntax = "proto3"; option go_package = "example.com/good"; service Good {}`)
			p.write("bad.proto", `syntax = "proto3";
import "goplugin/v1/options.proto";
option go_package = "example.com/bad";
option (goplugin.v1.file).cookie_key = "A=B";
option (goplugin.v1.file).protocol_version = -1;
message M {}
service Bad {
  option (goplugin.v1.service) = { go_name: "lower" };
  rpc One(M) returns (M) {
    option (goplugin.v1.method).go_name = "Same";
    option (goplugin.v1.method).timeout = "5";
  }
  rpc Two(M) returns (M) {
    option (goplugin.v1.method).go_name = "Same";
    option (goplugin.v1.method).timeout = "0s";
  }
}
`)
			checkContains(t, generate(p),
				`bad.proto:4:1: option (goplugin.v1.file).cookie_key = "A=B": it names an environment variable`,
				`bad.proto:5:1: option (goplugin.v1.file).protocol_version = -1: use a whole number from 0`,
				`bad.proto:8:`, `option (goplugin.v1.service).go_name = "lower": use an exported Go identifier`,
				`bad.proto:11:5: option (goplugin.v1.method).timeout = "5": use a positive duration such as "500ms"`,
				`bad.proto:14:5: option (goplugin.v1.method).go_name = "Same": Same is taken by Bad.One: choose another name`,
				`bad.proto:15:5: option (goplugin.v1.method).timeout = "0s"`,
			)
			if written := p.files(".go"); len(written) > 0 {
				t.Errorf("wrote %d files despite the errors", len(written))
			}
		})
	}
}
