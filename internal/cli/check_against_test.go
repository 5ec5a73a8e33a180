package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/tooling/testproto"
)

// olderSet writes the descriptor set of a release whose .proto files differed by an edit.
func olderSet(t *testing.T, old, edited string) string {
	t.Helper()
	set := new(descriptorpb.FileDescriptorSet)
	for name, text := range map[string]string{
		"greet.proto": `package greet.v1; service Greeter { rpc Greet(GreetRequest) returns (GreetResponse); }
			message GreetRequest { string name = 1; } message GreetResponse { string greeting = 1; }`,
		"secrets.proto": `package secrets.v1; service Secrets { rpc Get(GetRequest) returns (GetResponse); }
			message GetRequest { string name = 1; } message GetResponse { string value = 1; }`,
	} {
		file := testproto.Compile(name, `syntax = "proto3";`+strings.ReplaceAll(text, old, edited))
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	data, err := proto.Marshal(set)
	path := filepath.Join(t.TempDir(), "old.binpb")
	if err != nil || os.WriteFile(path, data, 0o600) != nil {
		t.Fatalf("cannot write %s: %v", path, err)
	}
	return path
}

func TestCheckAgainstADescriptorSet(t *testing.T) {
	plugin := goplugintest.Executable(t, "needy")
	against := func(old, edited string) result {
		return run(t, "", "check", plugin, "--against", olderSet(t, old, edited))
	}
	against("string greeting = 1;", "string text = 1; bool removed = 9;").want(t, 0, "pass  schema", "services compared: 2")
	against("greeting = 1", "greeting = 7").want(t, 1, "failed: schema",
		"greet.v1.GreetResponse.greeting: the old one has `string greeting = 7`, but the new one has `string greeting = 1`")
	against("string value", "double value").want(t, 1, "secrets.v1.GetResponse.value: the old one has `double value = 1`")
	against("rpc Greet(", "rpc Wave(").want(t, 1, "greet.v1.Greeter.Wave is gone")
	against(".v1;", ".v9;").want(t, 1, "no service in common")
}

func TestCheckAgainstABinary(t *testing.T) {
	both, greeterOnly := goplugintest.Executable(t, "echo"), goplugintest.Executable(t, "needy")
	run(t, "", "check", both, "--against", greeterOnly).want(t, 0, "pass  schema")
	run(t, "", "check", greeterOnly, "--against", both).want(t, 1, "probe.v1.Probe is no longer served")

	t.Chdir(filepath.Dir(greeterOnly))
	run(t, "", "check", both, "--against", filepath.Base(greeterOnly)).want(t, 0, "pass  schema")

	text := filepath.Join(t.TempDir(), "notes.txt")
	if err := os.WriteFile(text, []byte("not a set"), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, "", "check", both, "--against", text).want(t, 2, "not a FileDescriptorSet", "may be executed", "buf build -o")
	run(t, "", "check", both, "--against", text+".missing").want(t, 2, "notes.txt.missing")
	run(t, "", "check", both, "--against=").want(t, 2, "--against is empty")
}
