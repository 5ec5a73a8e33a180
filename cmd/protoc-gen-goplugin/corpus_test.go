package main

import (
	"fmt"
	"go/format"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

const corpusModule = "example.com/corpus"

// A corpus is a copy of testdata/corpus in which each case is an import root,
// as is "include", which holds our own .proto files.
type corpus struct {
	project
	roots []string
}

func newCorpus(t *testing.T) corpus {
	c := corpus{project: newProject(t)}
	for name, content := range testdata(t, "corpus").files(".proto") {
		c.write(name, content)
		root, _, _ := strings.Cut(name, "/")
		c.roots = append(c.roots, root)
	}
	c.run(testtool.Generator(t), "--write-protos", "include")
	c.roots = slices.Compact(slices.Sorted(slices.Values(append(c.roots, "include"))))
	c.write("buf.yaml", bufConfig(c.roots...))
	return c
}

func (c corpus) generate(plugins ...bufPlugin) {
	c.Helper()
	c.run(testtool.Buf(c), "generate", "--exclude-path", "include/goplugin", "--template", bufTemplate(c.T, plugins...))
}

// rpcs describes each RPC as testdata/driver does.
func (c corpus) rpcs() []string {
	set := new(descriptorpb.FileDescriptorSet)
	if err := proto.Unmarshal([]byte(c.run(testtool.Buf(c), "build", "--as-file-descriptor-set", "-o", "-")), set); err != nil {
		c.Fatal(err)
	}
	var rpcs []string
	for _, file := range set.GetFile() {
		for _, service := range file.GetService() {
			name := strings.TrimPrefix(file.GetPackage()+"."+service.GetName(), ".")
			for _, m := range service.GetMethod() {
				rpcs = append(rpcs, fmt.Sprintf("%s /%s/%s %t %t %s\n",
					m.GetInputType()[1:], name, m.GetName(), m.GetClientStreaming(), m.GetServerStreaming(), m.GetOutputType()[1:]))
			}
		}
	}
	return slices.Sorted(slices.Values(rpcs))
}

func TestCorpus(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		both, ours []string
		plugins    map[string]func(*testing.T, driver) // in other languages, for this Go to call
	}{
		"defaults":               {plugins: map[string]func(*testing.T, driver){"typescript": checkTypeScript, "python": checkPython}},
		"opaque_message_package": {both: []string{"default_api_level=API_OPAQUE"}, ours: []string{"package_suffix="}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			corpus, module := newCorpus(t), newModule(t, corpusModule)
			both := slices.Concat(c.both, []string{"module=" + corpusModule})
			corpus.generate(
				bufPlugin{Local: testtool.ProtocGenGo(t), Out: module.dir, Opt: both, Strategy: "all"},
				bufPlugin{Local: testtool.Generator(t), Out: module.dir, Opt: slices.Concat(both, c.ours)},
			)
			generated := module.files(generatedSuffix)
			module.write("driver/driver.go", testdata(t, "driver").read("driver.go"))
			module.write("driver/services.go", serviceList(generated))
			driver := driver{path: filepath.Join(t.TempDir(), "driver.exe"), want: corpus.rpcs()}
			module.run("go", "build", "-o", driver.path, "./driver")

			t.Run("go", func(t *testing.T) {
				for name, content := range generated {
					if formatted, err := format.Source([]byte(content)); err != nil || string(formatted) != content {
						t.Errorf("gofmt would change %s: %v", name, err)
					}
				}
				driver.check(t, nil)
				testtool.Run(t, module.dir, "go", "vet", "./...")
				testtool.Run(t, module.dir, "go", "generate", "./...") // One case has a comment that would run false.
			})
			for language, check := range c.plugins {
				t.Run(language, func(t *testing.T) {
					t.Parallel()
					check(t, driver)
				})
			}
		})
	}
}

// A driver is testdata/driver, built with the corpus.
type driver struct {
	path string
	want []string
}

// check calls every RPC of the plugin that command starts, or with no command, of the generated Go.
func (d driver) check(t *testing.T, env []string, command ...string) {
	t.Helper()
	got := slices.Sorted(strings.Lines(newProject(t).runWith(env, d.path, command...)))
	if len(got) == 0 || !slices.Equal(got, d.want) {
		t.Errorf("called\n%s\nwant\n%s", got, d.want)
	}
}

var specDeclaration = regexp.MustCompile(`(?m)^var (\w+) = &goplugin\.Spec\[`)

// serviceList returns the file that tells testdata/driver what was generated.
func serviceList(generated map[string]string) string {
	var imports, services strings.Builder
	for i, name := range slices.Sorted(maps.Keys(generated)) {
		fmt.Fprintf(&imports, "import p%d %q\n", i, path.Join(corpusModule, path.Dir(name)))
		for _, match := range specDeclaration.FindAllStringSubmatch(generated[name], -1) {
			fmt.Fprintf(&services, "newService(p%d.%s),\n", i, match[1])
		}
	}
	return fmt.Sprintf("package main\n%svar services = []service{\n%s}\n", &imports, &services)
}

func TestCorpusPassesStaticcheck(t *testing.T) {
	if os.Getenv("CI") != "true" {
		t.Skip("staticcheck is slow to build and to run; set CI=true to include it")
	}
	t.Parallel()
	module := newModule(t, corpusModule)
	opt := []string{"module=" + corpusModule}
	newCorpus(t).generate(
		bufPlugin{Local: testtool.ProtocGenGo(t), Out: module.dir, Opt: opt, Strategy: "all"},
		bufPlugin{Local: testtool.Generator(t), Out: module.dir, Opt: opt},
	)
	var packages []string
	for name := range module.files(generatedSuffix) {
		packages = append(packages, "./"+path.Dir(name))
	}
	module.run(testtool.Staticcheck(t), packages...)
}

var languages = []string{"go", "typescript", "python"}

func everyLanguage(t *testing.T, out, strategy string) []bufPlugin {
	var plugins []bufPlugin
	for _, lang := range languages {
		plugins = append(plugins, bufPlugin{Local: testtool.Generator(t), Out: out, Opt: []string{"lang=" + lang}, Strategy: strategy})
	}
	return plugins
}

func TestOutputIsTheSameUnderBothBufStrategies(t *testing.T) {
	t.Parallel()
	byDirectory, all := newProject(t), newProject(t)
	newCorpus(t).generate(slices.Concat(everyLanguage(t, byDirectory.dir, "directory"), everyLanguage(t, all.dir, "all"))...)
	checkSameFiles(t, byDirectory.files(""), all.files(""))
}

func TestOutputIsTheSameUnderProtocAndBuf(t *testing.T) {
	t.Parallel()
	protoc := testtool.Require(t, "protoc")
	corpus, fromBuf, fromProtoc := newCorpus(t), newProject(t), newProject(t)
	args := []string{"--plugin=protoc-gen-goplugin=" + testtool.Generator(t), "--goplugin_out=" + fromProtoc.dir}
	for _, root := range corpus.roots {
		args = append(args, "-I", root)
	}
	for name, content := range corpus.files(".proto") {
		// The protoc of Linux distributions predates editions.
		if strings.Contains(content, "\nedition = ") {
			corpus.write(name, `syntax = "proto3"; option go_package = "example.com/empty";`)
		}
		args = append(args, name)
	}
	for _, lang := range languages {
		corpus.run(protoc, append(args, "--goplugin_opt=lang="+lang)...)
	}
	corpus.generate(everyLanguage(t, fromBuf.dir, "directory")...)
	checkSameFiles(t, fromProtoc.files(""), fromBuf.files(""))
}
