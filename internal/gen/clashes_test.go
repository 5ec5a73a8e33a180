package gen

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestPythonClashes(t *testing.T) {
	workDir := fstest.MapFS{"greet.py": {}, "plugin/store.py": {}, "plugin/store/v1/a_pb2.py": {}, "tools/shop.py": {}}
	for proto, want := range map[string]string{
		"types/v1/a.proto":    "the standard library has a module types: move types/ into",
		"email.v1.proto":      "the standard library has a module email",
		"grpc/a.proto":        "grpc is a library that a plugin needs: move grpc/ into",
		"goplugin/a.proto":    "goplugin is a library",
		"greet/v1/a.proto":    "greet.py hides the directory greet/ beside it: rename the script",
		"store/v1/a.proto":    "plugin/store.py hides the directory store/",
		"shop/v1/a.proto":     "",
		"types.proto":         "",
		"acme/types/a.proto":  "",
		"google/api/a.proto":  "",
		"goplugin/v1/a.proto": "",
	} {
		file := protoFile(t, proto, "a", "", serviceText("S", "Get"))
		got := strings.Join(Warnings(newRequest("lang=python", file), workDir), "\n")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got the warning %q, want %q", proto, got, want)
		}
		if got := Warnings(newRequest("lang=typescript", file), workDir); got != nil {
			t.Errorf("%s: got the warnings %q for TypeScript, want none", proto, got)
		}
	}
}
