//go:build unix

package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// The interop module's TestAuthor builds, tests and publishes such projects in every language.

const oneService = "message M {} service S { rpc Do(M) returns (M); }"

func proto3(lines ...string) string {
	return "syntax = \"proto3\";\n" + strings.Join(lines, "\n") + "\n"
}

// beside writes files, and enters an empty directory beside them.
func beside(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		write(t, name, text)
	}
	if err := os.MkdirAll("project", 0o777); err != nil {
		t.Fatal(err)
	}
	t.Chdir("project")
}

func TestInitRefusesAContract(t *testing.T) {
	root := testtool.Root(t)
	beside(t, map[string]string{
		"typo.proto":    proto3("message M { strin a = 1; }"),
		"broken.proto":  proto3("message {"),
		"none.proto":    proto3("message M {}"),
		"idle.proto":    proto3("service S {}"),
		"two.proto":     proto3(oneService, "service T {}"),
		"lacks.proto":   proto3(`import "google/api/http.proto";`, oneService),
		"escapes.proto": proto3(`import "../none.proto";`),
		"option.proto": proto3(`import "goplugin/v1/options.proto";`, "message M {}",
			`service S { rpc Do(M) returns (M) { option (goplugin.v1.method).timeout = "soon"; } }`),
		"dir.proto/a": "",
	})
	for _, test := range []struct {
		args   string
		status int
		want   string
	}{
		{"--service S", 2, "go with --plugin-for"},
		{"--plugin-for ../absent.proto", 2, "absent.proto: no such file"},
		{"--plugin-for ../dir.proto", 2, "is not a file"},
		{"--plugin-for ../dir.proto/a", 2, "does not end in .proto"},
		{"--plugin-for ../broken.proto", 2, "broken.proto:2:9: syntax error"},
		{"--plugin-for ../typo.proto", 2, "typo.proto:2:13"},
		{"--plugin-for ../none.proto", 2, "has no service"},
		{"--plugin-for ../idle.proto", 2, "has no methods"},
		{"--plugin-for ../two.proto", 2, "with --service: S, T"},
		{"--plugin-for ../two.proto --service U", 2, "has only S, T"},
		{"--plugin-for ../lacks.proto", 2, `has "google/api/http.proto"; name one that does with --proto-path`},
		{"--plugin-for ../escapes.proto", 2, "with no .. in it"},
		{"--plugin-for ../option.proto", 1, "use a positive duration"},
	} {
		args := append([]string{"init", "--runtime", root, "example.com/a"}, strings.Fields(test.args)...)
		run(t, "", args...).want(t, test.status, test.want)
		if left := must(os.ReadDir(".")); len(left) > 0 {
			t.Fatalf("init %s left %v", test.args, left)
		}
	}
}

func TestInitForAContract(t *testing.T) {
	if testing.Short() {
		t.Skip("builds buf")
	}
	root := testtool.Root(t)
	// The directories do not follow the package, so only the import shows where names start.
	service := proto3("package acme.internal;", `import "shared/types.proto";`, "service S { rpc Do(M) returns (M); }")
	types := proto3("package acme.internal;", "message M {}")
	beside(t, map[string]string{
		"host/api/service.proto":  "\uFEFF" + strings.ReplaceAll(service, "\n", "\r\n"),
		"host/shared/types.proto": types,
		// A file that the author has copied already is no obstacle.
		"project/proto/shared/types.proto": "\uFEFF" + types,
	})
	got := run(t, "", "init", "--runtime", root, "--plugin-for", "../host/api/service.proto", "example.com/you/thing/v2")
	got.want(t, 0, "wrote proto/api/service.proto", "wrote cmd/thing/goplugin.json")
	got.want(t, 0, "wrote gen/acme/internalpb/types.pb.go")
	project{t}.sh("GOWORK=off go vet ./... && grep -x 'ADDRESS = example.com/you/thing' Makefile", 0)
	if hosts := must(filepath.Glob("cmd/*")); len(hosts) != 1 {
		t.Errorf("the project has the programs %q, want only the plugin", hosts)
	}
}

func TestInitRefusesAContractThatPythonCannotImport(t *testing.T) {
	root := testtool.Root(t)
	t.Setenv("PATH", filepath.Dir(testtool.Python(t))+":"+filepath.Dir(testtool.PythonProtoc(t))+":"+os.Getenv("PATH"))
	testtool.Require(t, "make")
	beside(t, map[string]string{"types/v1/a.proto": proto3("package types.v1;", oneService)})
	run(t, "", "init", "--runtime", root, "--lang", "python", "--plugin-for", "../types/v1/a.proto", "example.com/a").
		want(t, 1, "the standard library has a module types", "its own directory as --proto-path")
}
