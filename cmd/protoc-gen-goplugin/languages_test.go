package main

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// oneProtocol lets one process serve the whole corpus. testdata/driver expects it.
const oneProtocol = "cookie_value=corpus,protocol_version=1"

var goPackageOption = regexp.MustCompile(`option go_package = .*;`)

// newCorpusWithoutGo returns a corpus in which no case has a go_package.
func newCorpusWithoutGo(t *testing.T) corpus {
	c := newCorpus(t)
	for name, content := range c.files(".proto") {
		c.write(name, goPackageOption.ReplaceAllString(content, ""))
	}
	return c
}

// checkTypeScript generates the corpus with buf, checks it, and has driver call it.
func checkTypeScript(t *testing.T, driver driver) {
	out := newProject(t)
	testtool.TypeScriptProject(t, out.dir)
	out.write("plugin.mjs", testdata(t, "driver").read("plugin.mjs"))
	newCorpusWithoutGo(t).generate(
		bufPlugin{Local: testtool.ProtocGenES(t), Out: out.dir, Opt: []string{"target=ts", "import_extension=js"}, Strategy: "all", IncludeImports: true},
		bufPlugin{Local: testtool.Generator(t), Out: out.dir, Opt: []string{"lang=typescript", oneProtocol}},
	)
	sources := slices.Sorted(maps.Keys(out.files("_goplugin.ts")))
	out.run(testtool.TSC(t), "--strict", "--noUnusedLocals", "--verbatimModuleSyntax")

	// The generated files turn ESLint off, since a user's rules are not ours to meet. Here they must meet the usual ones.
	sdk := filepath.Join(testtool.Root(t), "sdk", "typescript")
	out.write("eslint.config.mjs", strings.ReplaceAll(testdata(t, "driver").read("eslint.config.mjs"), "SDK", filepath.ToSlash(sdk)))
	eslint := filepath.Join(sdk, "node_modules", "eslint", "bin", "eslint.js")
	out.run(testtool.Node(t), append([]string{eslint, "--no-inline-config", "--max-warnings=0", "plugin.mjs"}, sources...)...)

	command := []string{testtool.Node(t), filepath.Join(out.dir, "plugin.mjs")}
	for _, name := range sources {
		command = append(command, "./dist/"+strings.TrimSuffix(name, ".ts")+".js")
	}
	driver.check(t, nil, command...)
}

// checkPython generates the corpus with protoc, checks it, and has driver call it.
func checkPython(t *testing.T, driver driver) {
	protoc, corpus, out := testtool.PythonProtoc(t), newCorpusWithoutGo(t), newProject(t)
	if strings.HasPrefix(out.run(protoc, "--version"), "libprotoc 3.") && os.Getenv("CI") != "true" {
		t.Skip("this protoc predates editions: run .ci/install-python")
	}
	args := []string{
		"--plugin=protoc-gen-goplugin=" + testtool.Generator(t), "--goplugin_out=" + out.dir, "--goplugin_opt=lang=python," + oneProtocol,
		"--python_out=" + out.dir, "--pyi_out=" + out.dir,
	}
	for _, root := range corpus.roots {
		args = append(args, "-I", root)
	}
	for name := range corpus.files(".proto") {
		if !strings.HasPrefix(name, "include/") {
			args = append(args, name)
		}
	}
	corpus.run(protoc, args...)
	// For a message named like a keyword, protoc writes a stub that is not Python.
	if err := os.Remove(filepath.Join(out.dir, "lambda", "kinds_pb2.pyi")); err != nil {
		t.Fatal(err)
	}

	out.write("plugin.py", testdata(t, "driver").read("plugin.py"))
	sources, env := slices.Sorted(maps.Keys(out.files("_goplugin.py"))), testtool.PythonEnv(t)
	// protoc's own stubs do not pass --strict, so they are read but not judged.
	out.write("mypy.ini", "[mypy]\nfollow_imports = silent\nfollow_imports_for_stubs = True\n")
	out.runWith(env, testtool.Mypy(t), append([]string{"--strict", "--explicit-package-bases"}, sources...)...)
	// Without src, ruff sorts all imports as third-party ones. No generator can know how a project divides them.
	out.run(testtool.Ruff(t), append([]string{"check", "--isolated", "--target-version=py311", "--select=E,F,W,I,B,UP,SIM,RUF", "--ignore=E501", "--config=src=[]", "plugin.py"}, sources...)...)
	out.run(testtool.Ruff(t), append([]string{"format", "--isolated", "--diff", "plugin.py"}, sources...)...)

	var modules []string
	for _, name := range sources {
		modules = append(modules, strings.ReplaceAll(strings.TrimSuffix(name, ".py"), "/", "."))
	}
	for _, flavor := range []string{"plain", "async"} {
		t.Run(flavor, func(t *testing.T) {
			driver.check(t, env, append([]string{testtool.Python(t), filepath.Join(out.dir, "plugin.py"), flavor}, modules...)...)
		})
	}
}
