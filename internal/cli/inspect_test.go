package cli_test

import (
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
)

const greeterService = `  service greet.v1.Greeter
    rpc Greet(greet.v1.GreetRequest) returns (greet.v1.GreetResponse)
`

func TestInspect(t *testing.T) {
	run(t, "", "inspect", goplugintest.Executable(t, "echo")).wantStdout(t, `echo 1.4.0
features: loud

protocol probe version 2, cookie GOPLUGIN_COOKIE=probe
`+greeterService+`
protocol probe version 1, cookie GOPLUGIN_COOKIE=probe
  service probe.v1.Probe
    rpc Do(probe.v1.Message) returns (probe.v1.Message)
    rpc Repeatable(probe.v1.Message) returns (probe.v1.Message)
    rpc Timed(probe.v1.Message) returns (probe.v1.Message)
    rpc Down(probe.v1.Message) returns (stream probe.v1.Message)
    rpc Up(stream probe.v1.Message) returns (probe.v1.Message)
    rpc Both(stream probe.v1.Message) returns (stream probe.v1.Message)
`)
}

func TestInspectJSON(t *testing.T) {
	run(t, "", "inspect", "--json", goplugintest.Executable(t, "needy")).wantStdout(t,
		`{"name":"needy","foreign":false,"features":[],"requires":["secrets.v1.Secrets"],"protocols":[{"family":"greet","version":1,`+
			`"cookie_key":"GOPLUGIN_COOKIE","cookie_value":"greet","services":[{"name":"greet.v1.Greeter","methods":[{"name":"Greet",`+
			`"request":"greet.v1.GreetRequest","response":"greet.v1.GreetResponse","client_streaming":false,"server_streaming":false}]}]}]}`+"\n")
}

func TestInspectForeign(t *testing.T) {
	foreign := goplugintest.Executable(t, "foreign")
	run(t, "", "inspect", "--cookie", "KV=hello", foreign).wantStdout(t,
		"foreign\n\nprotocol version 3, cookie KV=hello\n"+greeterService+"\nprotocol version 2, cookie KV=hello\n"+greeterService)
	run(t, "", "inspect", "--cookie", "KV=hello", goplugintest.Executable(t, "far")).want(t, 0, "version 20240101", greeterService)
	run(t, "", "inspect", "--preset", "terraform", goplugintest.Executable(t, "terraform-provider-x")).want(t, 0, "protocol terraform version 5", greeterService)
	run(t, "", "inspect", goplugintest.Executable(t, "pulumi-resource-x")).want(t, 0, "protocol pulumi version 1\n"+greeterService)

	run(t, "", "inspect", foreign).want(t, 3, "This binary is a plugin", "pass --cookie KEY=VALUE or --preset")
	run(t, "", "inspect", "--cookie", "KV=bye", foreign).want(t, 3, "refused the cookie")
	run(t, "", "inspect", "--cookie", "KV=hello", "--protocol-version", "7", foreign).want(t, 3, "version 2", "version 7")
	run(t, "", "inspect", "--cookie", "KV=hello", "--env", "FLAW=no reflection", foreign).want(t, 1, "protocol version 3", "does not serve gRPC reflection")
	run(t, "", "inspect", "--cookie", "KV=hello", "--env", "FLAW=plaintext", foreign).want(t, 3, "allow that with --plaintext")
	run(t, "", "inspect", "--cookie", "KV=hello", "--env", "FLAW=plaintext", "--plaintext", foreign).want(t, 0, greeterService)
}

func TestInspectWhatDoesNotStart(t *testing.T) {
	run(t, "", "inspect", filepath.Join(t.TempDir(), "none")).want(t, 3, "does not exist")
	run(t, "", "inspect", "--protocol-version", "9", goplugintest.Executable(t, "echo")).want(t, 3, "it serves probe version 1")
	run(t, "", "inspect", "--env", "EAGER=1", goplugintest.Executable(t, "needy")).
		want(t, 3, "requires from its host: secrets.v1.Secrets", "service greet.v1.Greeter", "start hook failed", "--host-reply")
}
