package cli_test

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/goplugin/goplugin/goplugintest"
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
		"{\n\"text\": \"é\",\n}":   "line 3, column 1: JSON allows no comma before }",
		`{"text": "a"},`:           "no comma between or after whole values",
		`{"text": "a"} // why`:     "JSON has no comments",
		`{“text”: “a”}`:            "column 2: “ is a typographic quote",
		`{'text': 'a'}`:            "double quotes, not single ones",
		"{\"text\":\u00a0\"a\"}":   "U+00A0",
		`{"text": "C:\Users"}`:     "a backslash in a string must be doubled",
		"{\"text\": \"a\nb\"}":     "cannot hold a line break",
		`{"text": "a"`:             "ends before",
		`{"op": "a" "text": "b"}`:  "after object key:value pair",
		"{\x00\"\x00":              "not UTF-8",
		`[{"text": "a"}]`:          "remove the brackets",
		`{"text": "a"}{"op": "b"}`: "only one request",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if got := run(t, "", "call", path, "Do", text).want(t, 2, "request 1", want); strings.Contains(got.stderr, "shell") {
				t.Errorf("the error blames the shell: %s", got.stderr)
			}
		})
	}
	for _, mangled := range []string{`{text:a}`, `'{text: a}'`, `{\"text\": \"a\"}`} {
		run(t, "", "call", path, "Do", mangled).want(t, 2, "the quotes that your shell needs")
	}
	if got := run(t, `{text: "a"}`, "call", path, "Do").want(t, 2, "needs double quotes"); strings.Contains(got.stderr, "shell") {
		t.Errorf("the error blames the shell for standard input: %s", got.stderr)
	}
	run(t, "", "call", path, "Do", "@missing.json").want(t, 2, "open missing.json")
	run(t, "", "call", path, "Do", "call_test.go").want(t, 2, "pass @call_test.go")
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
		"{}\n{}\n  {\"text\": \"a\",}":  {"request 4: not JSON: at line 3, column 16 of FILE: JSON allows no comma"},
		"[\n{},\n{},\n]":                {"the array of requests: not JSON: at line 4, column 1 of FILE"},
		"{}\n\n{\"text\"":               {"request 3: not JSON: it starts at line 3, column 1 of FILE"},
		"{}\n {\"txet\": 1}":            {"request 3: in FILE: ", "(line 2:3)"},
		"[{},\n{},\n  {\"txet\": 1}\n]": {"request 4: in FILE: ", "(line 3:4)"},
	} {
		file := saved(t, content)
		got := run(t, "", "call", path, "Up", "{\n}", file)
		for _, part := range want {
			got.want(t, 2, strings.Replace(part, "FILE", file[1:], 1))
		}
	}
	run(t, "{}\n{,}", "call", path, "Up").want(t, 2, "line 2, column 2 of standard input")
}

func TestEmptyArgumentHoldsNoRequest(t *testing.T) {
	run(t, `{"text": "unread"}`, "call", "--json", goplugintest.Executable(t, "echo"), "Do", "").wantStdout(t, "{}\n")
}
