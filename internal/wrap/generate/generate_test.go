package generate_test

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/internal/wrap/convert"
	"github.com/goplugin/goplugin/internal/wrap/generate"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// TestGolden compares the output with committed packages, which the tests of package wrap compile and call.
func TestGolden(t *testing.T) {
	root := testtool.Root(t)
	configs := []generate.Config{
		{Dir: "examples/wrap/search", Types: []string{"Finder"}},
		{Dir: "wrap/testdata/values", Types: []string{"Mirror", "Counters"}, Omit: []string{"other.Pair.cache", "Mirror.Events", "Mirror.Sys", "context.Context.Value", "fs.FileInfo.Sys"}},
		{Dir: "wrap/internal/streams", Streams: true, ProtoPackage: convert.StreamsPackage},
		{Dir: "wrap/testdata/exact", Types: []string{"Subject", "Files"}, Register: []string{"Square", "Tally", "Flag"}, Optional: []string{"File=Syncer", "Rare"}},
		{Dir: "interop/bench/ledger", Types: []string{"Store"}},
		{Dir: "wrap/testdata/handles", Types: []string{"Hub"}},
		{Dir: "wrap/testdata/names", Types: []string{"Clash"}},
	}
	for _, pattern := range []string{"examples/wrap/*/*plugin/*.proto", "wrap/testdata/*/*plugin/*.proto"} {
		contracts, err := filepath.Glob(filepath.Join(root, pattern))
		check(t, err)
		for _, contract := range contracts {
			dir := filepath.Dir(filepath.Dir(contract))
			if !slices.ContainsFunc(configs, func(c generate.Config) bool { return filepath.Join(root, c.Dir) == dir }) {
				t.Errorf("nothing checks that %s is fresh; add its package to this test", contract)
			}
		}
	}
	for _, config := range configs {
		t.Run(filepath.Base(config.Dir), func(t *testing.T) {
			config.Dir = filepath.Join(root, config.Dir)
			output, err := generate.Generate(t.Context(), config)
			check(t, err)
			stale, err := output.Stale()
			check(t, err)
			if *update {
				check(t, output.Write(stale))
				return
			}
			for _, file := range stale {
				t.Errorf("%s differs from what is generated now; run make golden, and read the diff", file.Name)
			}
			committed, err := os.ReadDir(output.Dir)
			check(t, err)
			for _, entry := range committed {
				if !slices.ContainsFunc(output.Files, func(file generate.File) bool { return file.Name == entry.Name() }) {
					t.Errorf("%s is no longer generated; delete it from %s", entry.Name(), output.Dir)
				}
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o777))
	check(t, os.WriteFile(path, []byte(content), 0o666))
}

// run generates and writes, and returns the .proto.
func run(t *testing.T, config generate.Config) (string, error) {
	t.Helper()
	output, err := generate.Generate(t.Context(), config)
	if err != nil {
		return "", err
	}
	stale, err := output.Stale()
	if err != nil {
		return "", err
	}
	return string(output.Files[0].Content), output.Write(stale)
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("the error is %v\nwant one with %q", err, part)
	}
}

// TestRefusals checks that each mistake is reported on the line whose comment quotes it, and that no other is.
func TestRefusals(t *testing.T) {
	dir := filepath.Join("testdata", "refused")
	_, err := run(t, generate.Config{Dir: dir, Types: []string{"Refused", "Generic", "Number", "Stats", "hidden", "Broken"}})
	if err == nil {
		t.Fatal("there was no error")
	}
	reported := slices.DeleteFunc(strings.Split(err.Error(), "\n"), func(line string) bool { return strings.HasPrefix(line, "\t") })
	path := filepath.Join(dir, "refused.go")
	for i, line := range strings.Split(read(t, path), "\n") {
		if _, want, ok := strings.Cut(line, "// want "); ok {
			pattern := regexp.MustCompile("^" + regexp.QuoteMeta(path) + ":" + strconv.Itoa(i+1) + `:\d+: .*` + want)
			if at := slices.IndexFunc(reported, pattern.MatchString); at < 0 {
				t.Errorf("no error matches %s", pattern)
			} else {
				reported = slices.Delete(reported, at, at+1)
			}
		}
	}
	// To leave out another package's unexported state would take the meaning out of its type.
	foreign := regexp.MustCompile(`scanner\.go:\d+:\d+: scanner\.Scanner\.\w+ cannot cross, .* with exported fields or a marshaller$`)
	if others := slices.DeleteFunc(slices.Clone(reported), foreign.MatchString); len(others) > 0 || len(reported) == 0 {
		t.Errorf("the other errors are:\n%s\nwant only those about the fields of scanner.Scanner", strings.Join(reported, "\n"))
	}
	if _, err := os.Stat(filepath.Join(dir, "refusedplugin")); err == nil {
		t.Error("the sub-package was written after an error")
	}
}

// newPackage returns the configuration for interface API of a new module.
func newPackage(t *testing.T, declarations string) generate.Config {
	config := generate.Config{Dir: t.TempDir(), Types: []string{"API"}}
	write(t, filepath.Join(config.Dir, "go.mod"), "module example.com/api\n\ngo 1.26\n")
	setSource(t, config, declarations)
	return config
}

func setSource(t *testing.T, config generate.Config, declarations string) {
	write(t, filepath.Join(config.Dir, "api.go"), "package api\n"+declarations)
}

const simple = "type API interface{ Do(n int) error }\n"

func TestBadInput(t *testing.T) {
	t.Parallel()
	for want, prepare := range map[string]func(*generate.Config){
		`has no type "Api" (its interfaces: API)`: func(c *generate.Config) { c.Types = []string{"Api"} },
		"--omit A.B matches no field":             func(c *generate.Config) { c.Omit = []string{"A.B"} },
		"have no exported type Missing":           func(c *generate.Config) { c.Register = []string{"Missing"} },
		"--register API is an interface":          func(c *generate.Config) { c.Register = []string{"API"} },
		"write it as Interface=API":               func(c *generate.Config) { c.Optional = []string{"API"} },
		"Other=API has no effect": func(c *generate.Config) {
			setSource(t, *c, simple+"type Other interface{ Other() }")
			c.Optional = []string{"Other=API"}
		},
		"is not a protobuf package":       func(c *generate.Config) { c.ProtoPackage = "a-b" },
		"goplugin.v1 is goplugin's own":   func(c *generate.Config) { c.ProtoPackage = "goplugin.v1" },
		"is not a directory":              func(c *generate.Config) { c.Dir = filepath.Join(c.Dir, "api.go") },
		"no Go files":                     func(c *generate.Config) { check(t, os.Remove(filepath.Join(c.Dir, "api.go"))) },
		"api.go:2:":                       func(c *generate.Config) { setSource(t, *c, "type API interface{ Do(( }") },
		"package main cannot be imported": func(c *generate.Config) { write(t, filepath.Join(c.Dir, "api.go"), "package main\n"+simple) },
		"cannot name secret":              func(c *generate.Config) { setSource(t, *c, "type secret int\ntype API interface{ Do(secret) error }") },
		"api.pb.go was not generated":     func(c *generate.Config) { write(t, filepath.Join(c.Dir, "apiplugin", "api.pb.go"), "package mine") },
		"api.proto is missing":            func(c *generate.Config) { write(t, filepath.Join(c.Dir, "apiplugin", "api_goplugin.go"), "") },
		"mend it or restore it":           func(c *generate.Config) { write(t, filepath.Join(c.Dir, "apiplugin", "api.proto"), "<<<<<<< HEAD") },
		"A has an option that wrap does not write": func(c *generate.Config) {
			write(t, filepath.Join(c.Dir, "apiplugin", "api.proto"), `syntax = "proto3"; service A { option deprecated = true; }`)
		},
	} {
		config := newPackage(t, simple)
		prepare(&config)
		_, err := run(t, config)
		wantError(t, err, want)
	}
}

func TestMethodsThatNeedAHandler(t *testing.T) {
	t.Parallel()
	config := newPackage(t, `import "iter"
type API interface {
	Rows() (iter.Seq2[int, error], error)
	Keys() (iter.Seq[string], error)
	Filter(keep func(string) bool) error
	Banned(user string) bool
}`)
	_, err := run(t, config)
	check(t, err)
	code := strings.Join(strings.Fields(read(t, filepath.Join(config.Dir, "apiplugin", "api_goplugin.go"))), " ")
	const want = `ClientNeedsHandler: []string{ "API.Banned", "iter.Seq[string]", }, ` +
		`ServerNeedsHandler: []string{ "func(string) bool", },`
	if !strings.Contains(code, want) {
		t.Errorf("the code lacks %s:\n%s", want, code)
	}
}

func TestErrorTypesOfAnOptionalInterface(t *testing.T) {
	t.Parallel()
	config := newPackage(t, `import _ "example.com/api/more"`+"\n"+simple)
	config.Optional = []string{"API=more.Renamer"}
	write(t, filepath.Join(config.Dir, "more", "more.go"), `package more
type Renamer interface{ Rename() error }
type LinkError struct{ Old string }
func (*LinkError) Error() string { return "" }`)
	if contract, err := run(t, config); err != nil || !strings.Contains(contract, "optional LinkError more_link_error") {
		t.Errorf("the error is %v, and errors do not keep the type:\n%s", err, contract)
	}
}

func TestOptionalInterfaceWithAnotherClose(t *testing.T) {
	t.Parallel()
	config := newPackage(t, simple+"type Ender interface{ Close(force bool) error }")
	config.Optional = []string{"API=Ender"}
	if contract, err := run(t, config); err != nil || !strings.Contains(contract, "bool force") {
		t.Errorf("the error is %v, and the .proto:\n%s", err, contract)
	}
}

func TestPackageThatDoesNotCompileYet(t *testing.T) {
	t.Parallel()
	config := newPackage(t, simple)
	write(t, filepath.Join(config.Dir, "launch_test.go"), "package api_test\nimport \"example.com/api/apiplugin\"\nvar _ = apiplugin.LaunchAPI")
	write(t, filepath.Join(config.Dir, "user.go"), "package api\nimport \"example.com/api/apiplugin\"\nvar _ = apiplugin.LaunchAPI")
	for _, state := range []string{"missing", "stale"} {
		if contract, err := run(t, config); err != nil || !strings.Contains(contract, "rpc Do(") {
			t.Errorf("with the sub-package %s, the error is %v, and the .proto:\n%s", state, err, contract)
		}
		setSource(t, config, "type API interface{ Do(n int, more bool) error }")
	}
}
