package main

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

var update = flag.Bool("update", false, "rewrite the Go files in testdata/golden")

// TestGolden locks the generator's output. Package internal/generator/golden runs it.
func TestGolden(t *testing.T) {
	t.Parallel()
	const goldenPackage = ourModule + "/testdata/golden"
	cases := []struct {
		dir        string
		parameters []string
		withGRPC   bool
	}{
		{dir: "store"},
		{dir: "options", parameters: []string{"cookie_key=CLOCK_PLUGIN", "cookie_value=overridden", "protocol_version=9"}},
		{dir: "inpackage", parameters: []string{"package_suffix="}, withGRPC: true},
		{dir: "adapter", parameters: []string{"hashicorp_adapter"}},
		{dir: "terraform", parameters: []string{"preset=terraform"}},
		{dir: "pulumi", parameters: []string{"preset=pulumi", "out_package=" + goldenPackage + "/pulumi/out;provider"}},
	}
	out := newProject(t)
	plugin := func(program string, parameters ...string) bufPlugin {
		return bufPlugin{Local: program, Out: out.dir, Opt: append(parameters, "module="+goldenPackage)}
	}
	for _, c := range cases {
		plugins := []bufPlugin{plugin(testtool.ProtocGenGo(t)), plugin(testtool.Generator(t), c.parameters...)}
		if c.withGRPC {
			plugins = append(plugins, plugin(testtool.ProtocGenGoGRPC(t)))
		}
		testtool.Run(t, testtool.Root(t), testtool.Buf(t), "generate", "--config", bufConfig("proto", "testdata/golden"),
			"--template", bufTemplate(t, plugins...), "--path", "testdata/golden/"+c.dir)
	}

	golden := testdata(t, "golden")
	if *update {
		for name := range golden.files(".go") {
			if err := os.Remove(filepath.Join(golden.dir, name)); err != nil {
				t.Fatal(err)
			}
		}
		for name, content := range out.files(".go") {
			golden.write(name, content)
		}
	}
	t.Log("to accept a change: go test ./cmd/protoc-gen-goplugin -run TestGolden -update")
	checkSameFiles(t, out.files(".go"), golden.files(".go"))
}
