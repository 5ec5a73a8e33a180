package interop_test

// Code that is generated from Terraform's, TFLint's and Pulumi's protos is not committed.
// The tests that need that code are in testdata, and run in a temporary module that this file assembles.

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	pulumirpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

const module = "github.com/goplugin/goplugin/interop"

func TestTerraform(t *testing.T) {
	m := assemble(t, "terraform")
	library := m.goCommand(t, "list", "-deps", "-f", `{{if eq .Name "tftypes"}}{{.Module.Dir}}{{end}}`, "github.com/hashicorp/terraform-plugin-go/tftypes")
	for _, version := range []string{"5", "6"} {
		name := "tfplugin" + version
		// The protos' own Go packages are internal to terraform-plugin-go, so generate new packages.
		opts := []string{"module=" + module, "M" + name + ".proto=" + module + "/gen/" + name}
		m.generate(t, filepath.Join(library, "tfprotov"+version, "internal", name),
			generator{testtool.ProtocGenGo(t), ".", opts},
			generator{testtool.Generator(t), ".", append(opts, "preset=terraform")},
		)
	}
	m.test(t)
}

func TestTFLint(t *testing.T) {
	harness.Installed(t, "tflint")
	m := assemble(t, "tflint")
	// Only the SDK's .proto file is needed, so the module is not among the requirements.
	const sdk, sum = "github.com/terraform-linters/tflint-plugin-sdk@v0.24.0", "h1:PiVIl/4P0yVw/+wMtzEBw/F+sOMElG22CcVx5X4SwSw="
	var library struct{ Dir, Sum string }
	harness.Must(t, json.Unmarshal([]byte(m.goCommand(t, "mod", "download", "-json", sdk)), &library))
	harness.Equal(t, "the SDK's checksum", library.Sum, sum)
	opts := []string{"module=" + module, "Mtflint.proto=" + module + "/gen/tflint;tflint"}
	m.generate(t, filepath.Join(library.Dir, "plugin", "internal", "proto"),
		generator{testtool.ProtocGenGo(t), ".", opts},
		generator{testtool.Generator(t), ".", append(opts, "protocol_version=11",
			"cookie_key=TFLINT_RULESET_PLUGIN", "cookie_value=5adSn1bX8nrDfgBqiAqqEkC6OE1h3iD8SqbMc5UUONx8x3xCF0KlPDsBRNDjoYDP")},
	)
	m.test(t)
}

func TestPulumi(t *testing.T) {
	m := assemble(t, "pulumi")
	// Pulumi's modules have no .proto files, only what their Go code embeds.
	var set descriptorpb.FileDescriptorSet
	for _, file := range []protoreflect.FileDescriptor{
		pulumirpc.File_pulumi_provider_proto, pulumirpc.File_pulumi_engine_proto, pulumirpc.File_pulumi_resource_proto,
		pulumirpc.File_pulumi_language_proto, pulumirpc.File_pulumi_analyzer_proto, pulumirpc.File_pulumi_converter_proto,
		pulumirpc.File_pulumi_callback_proto,
	} {
		addWithImports(&set, file)
	}
	data, err := proto.Marshal(&set)
	harness.Must(t, err)
	image := filepath.Join(t.TempDir(), "pulumi.binpb")
	harness.Must(t, os.WriteFile(image, data, 0o600))

	m.generate(t, image, generator{testtool.Generator(t), ".", []string{"preset=pulumi", "module=" + module, "out_package=" + module + "/gen/pulumiplugin"}})
	m.test(t)
}

func addWithImports(set *descriptorpb.FileDescriptorSet, file protoreflect.FileDescriptor) {
	if slices.ContainsFunc(set.GetFile(), func(f *descriptorpb.FileDescriptorProto) bool { return f.GetName() == file.Path() }) {
		return
	}
	for i := range file.Imports().Len() {
		addWithImports(set, file.Imports().Get(i))
	}
	set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
}

// assembly is the directory of a temporary module, with the interop module's path and requirements.
type assembly string

func assemble(t *testing.T, suite string) assembly {
	t.Helper()
	dir := t.TempDir()
	harness.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", suite))))
	harness.Must(t, os.CopyFS(filepath.Join(dir, "internal"), os.DirFS("internal")))
	for _, path := range []string{"go.mod", "go.sum", "../.golangci.yml"} {
		data, err := os.ReadFile(path)
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o600))
	}
	m := assembly(dir)
	m.goCommand(t, "mod", "edit", "-replace", strings.TrimSuffix(module, "/interop")+"="+testtool.Root(t))
	return m
}

func (m assembly) goCommand(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(testtool.Run(t, string(m), "go", args...))
}

// generator is an entry of buf.gen.yaml.
type generator struct {
	Local string   `json:"local"`
	Out   string   `json:"out"`
	Opt   []string `json:"opt"`
}

func (m assembly) generate(t *testing.T, input string, generators ...generator) {
	t.Helper()
	template, err := json.Marshal(map[string]any{"version": "v2", "plugins": generators})
	harness.Must(t, err)
	// Without --config, buf would use any buf.yaml above the input.
	testtool.Run(t, string(m), testtool.Buf(t), "generate", "--config", `{"version":"v2"}`, "--template", string(template), input)
}

// test checks the module's code, and runs each of its tests as a subtest.
func (m assembly) test(t *testing.T) {
	t.Helper()
	t.Run("vet", func(t *testing.T) { m.goCommand(t, "vet", "./...") })
	if os.Getenv("CI") == "true" {
		t.Run("lint", func(t *testing.T) {
			linter := testtool.Run(t, filepath.Join(testtool.Root(t), "tools", "lint"), "go", "tool", "-n", "golangci-lint")
			testtool.Run(t, string(m), strings.TrimSpace(linter), "run", "--allow-parallel-runners", ".")
		})
	}
	binary := filepath.Join(string(m), "suite.test")
	build := []string{"test", "-c", "-vet=off", "-o", binary}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build = append(build, "-race")
	}
	m.goCommand(t, build...)

	t.Setenv("GORACE", "atexit_sleep_ms=0")
	names := strings.Fields(testtool.Run(t, string(m), binary, "-test.list", "^Test"))
	if len(names) == 0 {
		t.Fatal("the suite has no tests")
	}
	for _, name := range names {
		t.Run(strings.TrimPrefix(name, "Test"), func(t *testing.T) {
			cmd := exec.Command(binary, "-test.v", "-test.timeout=15m", "-test.run", "^"+name+"$")
			cmd.Dir = string(m)
			switch out, err := cmd.CombinedOutput(); {
			case err != nil:
				t.Fatalf("%v\n%s", err, out)
			case strings.Contains(string(out), "--- SKIP"):
				t.Skipf("%s", out)
			}
		})
	}
}
