package cli_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/cli"
)

// saved returns the argument that stands for a file with this content.
func saved(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "request.json")
	write(t, path, content)
	return "@" + path
}

func TestRequestsAsPeopleSaveThem(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	const a, b = `{"text": "é"}`, `{"text": "b"}`
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "\r\n" + b))
	for name, test := range map[string]struct {
		stdin string
		args  []string
	}{
		"a BOM in each argument": {args: []string{"\ufeff" + a, "\ufeff" + b + "\r"}},
		"an array":               {args: []string{"[" + a + "," + b + "]"}},
		"arrays on stdin":        {stdin: "[]\n[" + a + "]\n" + b},
		"files":                  {args: []string{saved(t, "\ufeff"+a), saved(t, "\ufeff"+b)}},
		"a file in UTF-16":       {args: []string{saved(t, utf16)}},
		"stdin as a file":        {stdin: utf16, args: []string{"@-"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, test.stdin, append([]string{"call", "--json", path, "Up"}, test.args...)...).wantStdout(t, `{"text":"éb"}`+"\n")
		})
	}
}

func TestMalformedRequestsGetTheirCause(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	for text, want := range map[string]string{
		"{\n\"text\": \"é\",\n}":   "not JSON: at byte 17: invalid character '}'",
		`{"text": "a"} // why`:     "at byte 15: invalid character '/'",
		`{text:a}`:                 "at byte 2",
		`{"text": "a"`:             "unexpected end",
		`[{"text": "a"}]`:          "remove the brackets",
		`{"text": "a"}{"op": "b"}`: "only one request",
		"@missing.json":            "open missing.json",
		"call_test.go":             "pass @call_test.go",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			run(t, "", "call", path, "Do", text).want(t, 2, want)
		})
	}
}

func TestSeveralCalls(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	call := func(stdin string, args ...string) result {
		return run(t, stdin, append([]string{"call", "--json", path}, args...)...)
	}
	call("", "Do", `{"op": "remember", "text": "configured"}`, "Do", `{"op": "context"}`).wantStdout(t, "{}\n"+`{"text":"[] []configured/"}`+"\n")
	call(`{"text": "a"}`, "Do", "Probe/Up").wantStdout(t, "{}\n"+`{"text":"a"}`+"\n")
	call(`{"text": "a"}`, "Up", "-", "Do").wantStdout(t, `{"text":"a"}`+"\n{}\n")

	for want, test := range map[string]struct {
		args   []string
		status int
		stdout string
	}{
		`call 2, Do: `:                {[]string{"Do", "Do", `{"op": "fail"}`, "Do"}, 1, "{}\n"},
		`"code":"NotFound"`:           {[]string{"Do", `{"op": "fail"}`, "Do"}, 1, ""},
		"call 2, Up: request 1":       {[]string{"Do", "Up", `{"txet": 1}`}, 2, ""},
		"Ada is not JSON, and the":    {[]string{"Do", "Ada"}, 2, ""},
		"no one protocol version":     {[]string{"Do", "Greet"}, 2, ""},
		"so it can be given once, in": {[]string{"Do", "-", "Do", "-"}, 2, ""},
	} {
		if got := call("", test.args...).want(t, test.status, want); got.stdout != test.stdout {
			t.Errorf("%q printed %q, want %q", test.args, got.stdout, test.stdout)
		}
	}
}

func TestErrorsGiveThePlaceInTheFile(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	for content, want := range map[string][]string{
		"{}\n{}\n  {\"text\": \"a\",}":  {"FILE: not JSON: at byte 22"},
		"{}\n {\n\"txet\": 1}":          {"request 3: FILE: ", "(line 2:1)"},
		"[{},\n{},\n  {\"txet\": 1}\n]": {"request 4: FILE: ", "txet"},
	} {
		file := saved(t, content)
		got := run(t, "", "call", path, "Up", "{\n}", file)
		for _, part := range want {
			got.want(t, 2, strings.Replace(part, "FILE", file[1:], 1))
		}
	}
	run(t, "{}\n{,}", "call", path, "Up").want(t, 2, "request 2: standard input: not JSON: at byte 5")
}

func TestEmptyInputIsNoRequest(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	for _, args := range [][]string{
		{"Do", ""}, {"Do", " \n"}, {"Do", saved(t, "")}, {"Do", saved(t, "\ufeff\r\n")}, {"Do", "-"}, {"Up", "{}", saved(t, "")},
	} {
		if got := run(t, "", append([]string{"call", path}, args...)...).want(t, 2, "is empty"); got.stdout != "" {
			t.Errorf("%q made a call, which printed %q", args, got.stdout)
		}
	}
}

func TestEmptyPipeIsNoRequest(t *testing.T) {
	path := goplugintest.Executable(t, "echo")
	pipe, writer, err := os.Pipe()
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	for stdin, status := range map[*os.File]int{
		pipe: 2, must(os.Open(saved(t, "")[1:])): 2, must(os.Open(os.DevNull)): 0,
	} {
		var stdout, stderr strings.Builder
		got := cli.Run(t.Context(), []string{"call", path, "Do"}, stdin, &stdout, &stderr)
		if got != status || strings.Contains(stderr.String(), "standard input: it is empty") != (status != 0) {
			t.Errorf("from %s, got the status %d and %q, want %d", stdin.Name(), got, &stderr, status)
		}
		if err := stdin.Close(); err != nil {
			t.Error(err)
		}
	}
}
