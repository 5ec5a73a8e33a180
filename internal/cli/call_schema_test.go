package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/goplugintest"
)

func fileProto(text string) *descriptorpb.FileDescriptorProto {
	file := new(descriptorpb.FileDescriptorProto)
	return must(file, prototext.Unmarshal([]byte(text), file))
}

// oddFiles returns a service, and a file that it imports under another path than the file was compiled with.
func oddFiles() (service, unit *descriptorpb.FileDescriptorProto) {
	return fileProto(`name: "odd.proto" package: "odd" syntax: "proto3"
		dependency: ["never/linked/options.proto", "shared/unit.proto", "google/protobuf/any.proto", "google/protobuf/timestamp.proto"]
		message_type { name: "Box"
			field { name: "unit" number: 1 type: TYPE_MESSAGE type_name: ".shared.Unit" }
			field { name: "any" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Any" }
			field { name: "time" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" } }
		service { name: "Odd"
			method { name: "Echo" input_type: ".odd.Box" output_type: ".odd.Box" server_streaming: true }
			method { name: "Oddities" input_type: ".odd.Box" output_type: ".odd.Box" server_streaming: true } }`),
		fileProto(`name: "unit.proto" package: "shared" syntax: "proto2"
		message_type { name: "Unit" field { name: "name" number: 1 type: TYPE_STRING } extension_range { start: 9 end: 10 } }
		extension { name: "symbol" number: 9 type: TYPE_STRING extendee: ".shared.Unit" }`)
}

// serveOdd registers its files as generated code does, which lets an import be missing.
func serveOdd() {
	service, unit := oddFiles()
	files := []*descriptorpb.FileDescriptorProto{service, unit}
	if flaw("no unit") {
		files = files[:1]
	}
	for _, file := range files {
		linked := must(protodesc.FileOptions{AllowUnresolvable: true}.New(file, protoregistry.GlobalFiles))
		must(0, protoregistry.GlobalFiles.RegisterFile(linked))
		for i := range linked.Extensions().Len() {
			must(0, protoregistry.GlobalTypes.RegisterExtension(dynamicpb.NewExtensionType(linked.Extensions().Get(i))))
		}
	}
	// An Empty carries any message's bytes, as unknown fields.
	send := func(stream grpc.ServerStream, data string) error {
		m := new(emptypb.Empty)
		m.ProtoReflect().SetUnknown([]byte(data))
		return stream.SendMsg(m)
	}
	field := func(number byte, data string) string { return string([]byte{number<<3 | 2, byte(len(data))}) + data }
	packed := func(url, data string) string { return field(2, field(1, url)+field(2, data)) }
	desc := &grpc.ServiceDesc{ServiceName: "odd.Odd", Streams: []grpc.StreamDesc{
		{StreamName: "Echo", ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
			m := new(emptypb.Empty)
			must(0, stream.RecvMsg(m))
			return stream.SendMsg(m)
		}},
		{StreamName: "Oddities", ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
			unknown := packed("x/acme.Unknown", "\x08\x01")
			must(0, send(stream, unknown))
			must(0, send(stream, packed("x/odd.Box", unknown)))
			must(0, send(stream, field(3, "\x10\xff\xff\xff\xff\x07"))) // More nanoseconds than a second has.
			return send(stream, field(1, field(1, "last")))
		}},
	}}
	binding := goplugin.BindGRPC(func(registrar grpc.ServiceRegistrar) { registrar.RegisterService(desc, struct{}{}) })
	goplugin.Serve(binding.At(greetv1plugin.GreeterSpec.Protocol))
}

func writeSet(t *testing.T, path string, files ...*descriptorpb.FileDescriptorProto) {
	t.Helper()
	must(0, os.WriteFile(path, must(proto.Marshal(&descriptorpb.FileDescriptorSet{File: files})), 0o600))
}

func TestAnyAndExtensionsRoundTrip(t *testing.T) {
	path, set := goplugintest.Executable(t, "odd"), filepath.Join(t.TempDir(), "set")
	service, unit := oddFiles()
	writeSet(t, set, service, unit)
	for _, request := range []string{
		`{"unit":{"name":"metre","[shared.symbol]":"m"}}`,
		`{"any":{"@type":"type.googleapis.com/google.protobuf.Duration","value":"3s"}}`,
		`{"any":{"@type":"type.googleapis.com/google.protobuf.Struct","value":{"a":[1]}}}`,
		`{"any":{"@type":"type.googleapis.com/google.protobuf.StringValue","value":"a"}}`,
		`{"any":{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"GONE"}}`,
		`{"any":{"@type":"type.googleapis.com/shared.Unit","name":"metre","[shared.symbol]":"m"}}`,
	} {
		run(t, "", "call", "--json", path, "Echo", request).wantStdout(t, request+"\n")
		run(t, "", "call", "--json", "--descriptor-set", set, path, "Echo", request).wantStdout(t, request+"\n")
	}
	run(t, "", "call", path, "Echo", `{"any":{"@type":"x/shared.Unti"}}`).want(t, 2, "x/shared.Unti")
}

func TestResponsesWithoutJSONDoNotEndTheStream(t *testing.T) {
	run(t, "", "call", "--json", goplugintest.Executable(t, "odd"), "Oddities").want(t, 0, "has no JSON form", "nanos out of range").wantStdout(t,
		`{"any":{"@type":"x/acme.Unknown","value":"CAE="}}
{"any":{"@type":"x/odd.Box","any":{"@type":"x/acme.Unknown","value":"CAE="}}}
{"@type":"type.googleapis.com/odd.Box","value":"GgYQ/////wc="}
{"unit":{"name":"last"}}
`)
}

func TestImportUnderAnotherPath(t *testing.T) {
	const request, missing = `{"unit":{"name":"metre"}}`, "odd.proto uses shared.Unit and imports never/linked/options.proto, shared/unit.proto"
	path, set := goplugintest.Executable(t, "odd"), filepath.Join(t.TempDir(), "set")
	run(t, "", "call", "--json", path, "Echo", request).wantStdout(t, request+"\n")
	run(t, "", "inspect", path).want(t, 0, "rpc Echo(odd.Box)")
	run(t, "", "check", path).want(t, 0, "describes [odd.Odd]")

	run(t, "", "call", "--env", "FLAW=no unit", path, "Echo").want(t, 1, missing)
	service, _ := oddFiles()
	writeSet(t, set, service)
	run(t, "", "call", "--descriptor-set", set, path, "Echo").want(t, 2, missing, "--include_imports")
}

// Node's reflection service describes files in this way.
func TestRelativeNamesAndNoImports(t *testing.T) {
	service, unit := oddFiles()
	service.Dependency = nil
	for _, field := range service.GetMessageType()[0].GetField() {
		field.TypeName = new(field.GetTypeName()[1:])
	}
	service.GetService()[0].GetMethod()[0].InputType = new("Box")
	set := filepath.Join(t.TempDir(), "set")
	writeSet(t, set, service, unit)
	const request = `{"unit":{"name":"metre"},"time":"2020-01-01T00:00:00Z"}`
	run(t, "", "call", "--json", "--descriptor-set", set, goplugintest.Executable(t, "odd"), "Echo", request).wantStdout(t, request+"\n")
}

func TestHostReplyWithADescriptorSet(t *testing.T) {
	greet, secrets := protodesc.ToFileDescriptorProto(greetv1.File_greet_v1_greet_proto), protodesc.ToFileDescriptorProto(secretsv1.File_secrets_v1_secrets_proto)
	set := filepath.Join(t.TempDir(), "set")
	call := func(plugin, method string) result {
		return run(t, "", "call", "--descriptor-set", set, "--host-reply", "secrets.v1.Secrets/Get="+saved(t, "\ufeff{\"value\": \"Ada\"}\r\n"), goplugintest.Executable(t, plugin), method)
	}
	writeSet(t, set, greet, secrets)
	call("unreflective", "Greet").want(t, 0, "Hello, Ada")
	call("unreflective", "Get").want(t, 2, "the plugin has no method Get")

	writeSet(t, set, greet)
	call("needy", "Greet").want(t, 0, "Hello, Ada")
	call("unreflective", "Greet").want(t, 1, "the schema does not describe secrets.v1.Secrets")
}

func TestSeveralDescriptorSets(t *testing.T) {
	greet, secrets := filepath.Join(t.TempDir(), "greet"), filepath.Join(t.TempDir(), "secrets")
	writeSet(t, greet, protodesc.ToFileDescriptorProto(greetv1.File_greet_v1_greet_proto))
	writeSet(t, secrets, protodesc.ToFileDescriptorProto(secretsv1.File_secrets_v1_secrets_proto))
	path := goplugintest.Executable(t, "unreflective")
	run(t, "", "call", "--descriptor-set", secrets, path, "Greet").want(t, 2, "the --descriptor-set has no method Greet; it lacks the plugin's greet.v1.Greeter")
	run(t, "", "call", "--descriptor-set", greet, "--descriptor-set", secrets, "--descriptor-set", secrets,
		"--host-reply", `secrets.v1.Secrets/Get={"value": "Ada"}`, path, "Greet").want(t, 0, "Hello, Ada")
	run(t, "", "inspect", "--descriptor-set", secrets, "--cookie", "KV=hello", goplugintest.Executable(t, "foreign")).want(t, 0, "is not verified")
}
