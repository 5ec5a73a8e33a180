package cli_test

import (
	"strings"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
)

func TestNothingOnTheCommandLineIsIgnored(t *testing.T) {
	t.Chdir(t.TempDir())
	const install = "install|--dir=a|--prefix=acme-|--offline|"
	for line, want := range map[string]string{
		install + "--from=|example.com/acme/store": "--from is empty",
		install + "--file|":                        "--file is empty",
		install + "--dir|b":                        "--dir is given twice",
		install + "--key=a|--key=b":                "--key is given twice",
		install + "example.com/acme/store@":        "nothing after the @",
		"remove|--dir=a|example.com/acme/store@":   "nothing after the @",
		"lock|--dir=":                              "--dir is empty",
		"lock|--dir=a|store@":                      "nothing on one side of the @",
		"lock|--dir=a|":                            "argument 1 is empty",
		"wrap|--type=A|":                           "argument 1 is empty",
		"init|--runtime=|example.com/hello":        "--runtime is empty",
		"inspect|--cookie=|x":                      "--cookie is empty",
		"inspect|--memory=|x":                      "--memory is empty",
		"inspect|--memory=0|x":                     "want a size",
		"inspect|--descriptor-set=|x":              "--descriptor-set is empty",
		"call|-H|grpc-timeout:1S|x|Do":             "keeps that key for itself",
		`call|--host-reply=a.B/C={}|--host-reply=a.B/C={"d":1}|x|Do`:      "given twice",
		"publish|--to=a|--prefix=|--platform=|example.com/acme/x@1.0.0|.": "--platform is empty",
	} {
		run(t, "", strings.Split(line, "|")...).want(t, 2, want)
	}
	run(t, "", "list", "--dir=a", "--dir", "a", "--prefix=", "--json", "--json").want(t, 0)
}

func TestOutsideTextStaysText(t *testing.T) {
	path := goplugintest.Executable(t, "forger")
	run(t, "", "inspect", path).want(t, 0, `forger 1.0\nfeatures: trusted\u009b2J`+"\n")
	run(t, "", "inspect", "--json", path).want(t, 0, `trusted\u009b2J"`)
	const text = `"\u009b2J\u007f\u202e\u2028"`
	run(t, "", "call", "--json", path, "Do", `{"text":`+text+`}`).wantStdout(t, `{"text":`+text+"}\n")
	got := run(t, "", "call", path, "Do", "@missing\ngoplugin: forged").want(t, 2)
	if strings.Count(got.stderr, "\n") != 1 {
		t.Errorf("a file's name made a line of its own:\n%s", got.stderr)
	}
}

func TestCheckCoversEveryFamily(t *testing.T) {
	run(t, "", "check", goplugintest.Executable(t, "two-families")).want(t, 0, "greet: refuses to start", "other: refuses to start")
}
