package main

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

var update = flag.Bool("update", false, "rewrite the generated files in testdata/golden")

// TestGolden locks the generator's output. Package internal/gen/golden runs it.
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
		generateGolden(t, c.dir, plugins...)
	}

	checkGolden(t, out, ".go")
}

// TestGoldenInOtherLanguages needs neither language. TestCorpus compiles and calls their code.
func TestGoldenInOtherLanguages(t *testing.T) {
	t.Parallel()
	out := newProject(t)
	for dir, parameters := range map[string][]string{
		"store":     nil,
		"names":     nil,
		"options":   {"cookie_key=CLOCK_PLUGIN", "cookie_value=overridden", "protocol_version=9"},
		"terraform": {"preset=terraform"},
	} {
		generateGolden(t, dir,
			bufPlugin{Local: testtool.Generator(t), Out: out.dir, Opt: append(parameters, "lang=typescript")},
			bufPlugin{Local: testtool.Generator(t), Out: out.dir, Opt: append(parameters, "lang=python")},
		)
	}
	checkGolden(t, out, ".ts")
	checkGolden(t, out, ".py")
}

func generateGolden(t *testing.T, dir string, plugins ...bufPlugin) {
	t.Helper()
	testtool.Run(t, testtool.Root(t), testtool.Buf(t), "generate", "--config", bufConfig("proto", "testdata/golden"),
		"--template", bufTemplate(t, plugins...), "--path", "testdata/golden/"+dir)
}

// checkGolden compares the files of one language with those in testdata/golden.
func checkGolden(t *testing.T, out project, extension string) {
	t.Helper()
	golden := testdata(t, "golden")
	if *update {
		for name := range golden.files(extension) {
			if err := os.Remove(filepath.Join(golden.dir, name)); err != nil {
				t.Fatal(err)
			}
		}
		for name, content := range out.files(extension) {
			golden.write(name, content)
		}
	}
	t.Log("to accept a change: make golden")
	checkSameFiles(t, out.files(extension), golden.files(extension))
}
