package cli_test

import (
	"bufio"
	"context"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protodesc"

	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/cli"
)

func TestCall(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	for name, test := range map[string]struct {
		stdin string
		args  []string
		want  string
	}{
		"unary":             {args: []string{"Do", `{"text": "<a>", "data": "AQI="}`}, want: `{"text":"<a>","data":"AQI="}`},
		"stdin with a BOM":  {stdin: "\ufeff{\r\n\"text\": \"a\"}\r\n", args: []string{"Probe/Do", "-"}, want: `{"text":"a"}`},
		"no request":        {args: []string{"/probe.v1.Probe/Do"}, want: `{}`},
		"highest version":   {args: []string{"greet.v1.Greeter.Greet", `{"name": "Ada"}`}, want: `{"greeting":"Hello, Ada"}`},
		"server stream":     {args: []string{"Down", `{"number": 2}`}, want: `{"number":"1"}` + "\n" + `{"number":"2"}`},
		"client stream":     {stdin: `{"text": "a"}` + "\n" + `{"text": "b"}{"text": "c"}`, args: []string{"Up"}, want: `{"text":"abc"}`},
		"empty stream":      {args: []string{"Up"}, want: `{}`},
		"stream of args":    {args: []string{"Both", `{"text": "a"}`, `{"text": "b"}`}, want: `{"text":"a"}` + "\n" + `{"text":"b"}`},
		"more than 4 MiB":   {args: []string{"Do", `{"text":"` + strings.Repeat("x", 5<<20) + `"}`}, want: `{"text":"` + strings.Repeat("x", 5<<20) + `"}`},
		"version of choice": {args: []string{"Do", "--protocol-version", "1"}, want: `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, test.stdin, append([]string{"call", "--json", path}, test.args...)...).wantStdout(t, test.want+"\n")
		})
	}
}

func TestCallForeign(t *testing.T) {
	run(t, "", "call", "--cookie", "KV=hello", goplugintest.Executable(t, "foreign"), "Greet", `{"name": "Ada"}`).
		wantStdout(t, "{\n  \"greeting\": \"Hello, Ada\"\n}\n")
}

func TestCallWithoutReflection(t *testing.T) {
	set := filepath.Join(t.TempDir(), "greet.binpb")
	call := []string{"call", "--cookie", "KV=hello", "--env", "FLAW=no reflection", goplugintest.Executable(t, "foreign"), "Greet", `{"name": "Ada"}`}
	run(t, "", call...).want(t, 1, "pass --descriptor-set")

	call = append(call, "--descriptor-set", set)
	write(t, set, `syntax = "proto3";`)
	run(t, "", call...).want(t, 2, "not a FileDescriptorSet", "buf build -o")

	writeSet(t, set, protodesc.ToFileDescriptorProto(greetv1.File_greet_v1_greet_proto))
	run(t, "", call...).want(t, 0, "Hello, Ada")
}

func TestCallPassesOnlyWhatItIsTold(t *testing.T) {
	t.Setenv("GIVEN", "given")
	t.Setenv("KEPT", "kept")
	run(t, "", "call", "-v", "--arg", "-x", "--arg", "a,b", "--env", "GIVEN", "-H", "Who: me", goplugintest.Executable(t, "echo"), "Do", `{"op": "context"}`).
		want(t, 0, `"[-x a,b] [me]given/"`, "looking around")
}

func TestCallFailures(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	for name, test := range map[string]struct {
		args   []string
		status int
		want   []string
	}{
		"status":         {[]string{"Do", `{"op": "fail"}`}, 1, []string{"NotFound: ", `no such \x1b[2Jthing`, `"GONE"`, `"own"`}},
		"panic":          {[]string{"Do", `{"op": "panic"}`}, 1, []string{"panic: oops", "main_test.go"}},
		"crash":          {[]string{"Do", `{"op": "exit"}`}, 1, []string{"crashed: exit status 9"}},
		"timeout":        {[]string{"Do", `{"op": "hang"}`, "--timeout", "50ms"}, 1, []string{"DeadlineExceeded"}},
		"broken stream":  {[]string{"Down", `{"op": "fail", "number": 1}`}, 1, []string{`"number": "1"`, "DataLoss"}},
		"unknown method": {[]string{"own"}, 2, []string{"no method own", "greet.v1.Greeter/Greet", "probe.v1.Probe/Down"}},
		"unknown field":  {[]string{"Do", `{"txet": 1}`}, 2, []string{"request 1", `"txet"`, "fields are [op text"}},
		"not JSON":       {[]string{"Up", `{}`, `{text: a}`}, 2, []string{"Up: not JSON"}},
		"two requests":   {[]string{"Do", `{"op": "exit"}`, `{}`}, 2, []string{"only one request"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, "", append([]string{"call", path}, test.args...)...).want(t, test.status, test.want...)
		})
	}
}

func TestCallErrorAsJSON(t *testing.T) {
	got := run(t, "", "call", "--json", goplugintest.Executable(t, "echo"), "Do", `{"op": "fail"}`).want(t, 1)
	failure := decode[struct {
		Error, Code string
		Details     []map[string]string
	}](t, got.stderr)
	if got.stdout != "" || failure.Code != "NotFound" || !strings.Contains(failure.Error, "thing") || len(failure.Details) != 2 || failure.Details[0]["reason"] != "GONE" {
		t.Errorf("stdout %q, stderr %+v, want only a NotFound error with two details", got.stdout, failure)
	}
}

func TestHostReply(t *testing.T) {
	path := goplugintest.Executable(t, "needy")
	run(t, "", "call", path, "Greet", `{"name": "Ada"}`).want(t, 0, "Hello, Ada")
	run(t, "", "call", path, "Greet").want(t, 1, "no --host-reply names secrets.v1.Secrets/Get", "--host-reply 'secrets.v1.Secrets/Get=JSON'")
	if got := run(t, "", "call", path, "Greet", "--host-reply", "secrets.v1.Secrets/Gte={}").want(t, 1, "only for secrets.v1.Secrets/Gte"); strings.Contains(got.stderr, "upgrade") {
		t.Errorf("a mistyped --host-reply gave advice to upgrade: %s", got.stderr)
	}
	run(t, "", "call", path, "Greet", "--env", "EAGER=1", "--host-reply", `secrets.v1.Secrets/Get={"value": "a=b"}`).want(t, 0, "Hello, a=b")
	run(t, "", "call", path, "Greet", "--host-reply", `secrets.v1.Secrets/Get={"valeu": ""}`).want(t, 1, "fields are [value]")
}

// converse starts a bidirectional call, and has one exchange while its input stays open.
func converse(ctx context.Context, t *testing.T) (input io.Writer, status <-chan int) {
	t.Helper()
	stdin, typed := io.Pipe()
	printed, stdout := io.Pipe()
	t.Cleanup(func() { _ = typed.Close() })
	args, done := []string{"call", "--json", goplugintest.Executable(t, "echo"), "Both"}, make(chan int, 1)
	go func() {
		done <- cli.Run(ctx, args, stdin, stdout, t.Output())
		_, _ = stdin.Close(), stdout.Close()
	}()
	must(io.WriteString(typed, `{"text":"ping"}`+"\n"))
	if line, err := bufio.NewReader(printed).ReadString('\n'); line != `{"text":"ping"}`+"\n" {
		t.Fatalf("got %q, %v, want the ping sent back", line, err)
	}
	return typed, done
}

func TestCallEndsWithThePluginsStream(t *testing.T) {
	input, status := converse(t.Context(), t)
	must(io.WriteString(input, `{"op":"stop"}`))
	if got := <-status; got != 0 {
		t.Errorf("exit status %d, want 0", got)
	}
}

func TestCallIsInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	_, status := converse(ctx, t)
	interrupt()
	if got := <-status; got != 130 {
		t.Errorf("exit status %d, want 130", got)
	}
}

func TestCallLeavesAnInstalledPythonPackageAsItIs(t *testing.T) {
	run(t, "", "call", goplugintest.Executable(t, "echo"), "Do", `{"op": "env", "text": "PYTHONDONTWRITEBYTECODE"}`).want(t, 0, `"1"`)
}
