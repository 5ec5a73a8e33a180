package main

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

const (
	ourModule       = "github.com/goplugin/goplugin"
	generatedSuffix = "_goplugin.pb.go"
)

// A project is a user's directory.
type project struct {
	*testing.T
	dir string
}

func newProject(t *testing.T) project {
	return project{t, t.TempDir()}
}

// newModule returns a project that is a Go module and requires this checkout.
// It starts from our go.mod, so that it needs nothing that we do not.
func newModule(t *testing.T, path string) project {
	p := newProject(t)
	root := project{t, testtool.Root(t)}
	p.write("go.mod", root.read("go.mod"))
	p.write("go.sum", root.read("go.sum"))
	p.run("go", "mod", "edit", "-module="+path, "-require="+ourModule+"@v0.0.0", "-replace="+ourModule+"="+root.dir)
	return p
}

func testdata(t *testing.T, name string) project {
	return project{t, filepath.Join(testtool.Root(t), "testdata", name)}
}

func (p project) read(name string) string {
	p.Helper()
	content, err := os.ReadFile(filepath.Join(p.dir, name))
	if err != nil {
		p.Fatal(err)
	}
	return string(content)
}

func (p project) write(name, content string) {
	p.Helper()
	path := filepath.Join(p.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		p.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		p.Fatal(err)
	}
}

// files returns the contents of the files whose names end in suffix, by
// slash-separated path.
func (p project) files(suffix string) map[string]string {
	p.Helper()
	files := make(map[string]string)
	err := fs.WalkDir(os.DirFS(p.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(name, suffix) {
			files[name] = p.read(name)
		}
		return err
	})
	if err != nil {
		p.Fatal(err)
	}
	return files
}

func (p project) run(program string, args ...string) string {
	p.Helper()
	return testtool.Run(p, p.dir, program, args...)
}

// runWith is run, with more variables in the environment.
func (p project) runWith(env []string, program string, args ...string) string {
	p.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = p.dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		p.Fatalf("%s: %v\n%s%s", filepath.Base(program), err, out, &stderr)
	}
	return string(out)
}

// fail runs a program that must fail, and returns what it printed.
func (p project) fail(program string, args ...string) string {
	p.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = p.dir
	out, err := cmd.CombinedOutput()
	if err == nil {
		p.Fatalf("%s %q succeeded:\n%s", program, args, out)
	}
	return string(out)
}

// A bufPlugin is an entry of buf.gen.yaml.
type bufPlugin struct {
	Local    string   `json:"local"`
	Out      string   `json:"out"`
	Opt      []string `json:"opt,omitempty"`
	Strategy string   `json:"strategy,omitempty"`

	IncludeImports bool `json:"include_imports,omitempty"`
}

// bufTemplate returns a buf.gen.yaml, in the JSON that --template also takes.
func bufTemplate(t *testing.T, plugins ...bufPlugin) string {
	template, err := json.Marshal(map[string]any{"version": "v2", "plugins": plugins})
	if err != nil {
		t.Fatal(err)
	}
	return string(template)
}

// bufConfig returns a buf.yaml for the given import roots.
func bufConfig(roots ...string) string {
	return `{"version":"v2","modules":[{"path":"` + strings.Join(roots, `"},{"path":"`) + `"}]}`
}

func checkContains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("missing %q in:\n%s", want, text)
		}
	}
}

// checkSameFiles reports the first line that differs in each file.
func checkSameFiles(t *testing.T, got, want map[string]string) {
	t.Helper()
	gotNames, wantNames := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))
	if len(got) == 0 || !slices.Equal(gotNames, wantNames) {
		t.Fatalf("got files\n%q\nwant\n%q", gotNames, wantNames)
	}
	for _, name := range gotNames {
		gotLines, wantLines := strings.Split(got[name]+"\nEOF", "\n"), strings.Split(want[name]+"\nEOF", "\n")
		for i := range min(len(gotLines), len(wantLines)) {
			if gotLines[i] != wantLines[i] {
				t.Errorf("%s:%d:\n got %q\nwant %q", name, i+1, gotLines[i], wantLines[i])
				break
			}
		}
	}
}
