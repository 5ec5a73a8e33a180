package gen

import (
	"maps"
	"strconv"
	"strings"
	"testing"
)

func TestParametersAsPeopleTypeThem(t *testing.T) {
	clean := []string{"paths=source_relative", "Ma.proto=x.io/b", "cookie_key=ACME", "cookie_value=Ada's module", "protocol_version=3", "package_suffix="}
	generate := func(t *testing.T, parameter string) map[string]string {
		return mustGenerate(t, newRequest(parameter, protoFile(t, "a.proto", "a", "x.io/a", serviceText("S", "Get"))))
	}
	each := func(form string) string {
		var items []string
		for _, item := range clean {
			name, value, _ := strings.Cut(item, "=")
			items = append(items, strings.NewReplacer("NAME", name, "VALUE", value).Replace(form))
		}
		return strings.Join(items, ",")
	}
	all := strings.Join(clean, ",")
	want := generate(t, all)
	for name, typed := range map[string]string{
		"double quotes":         each(`NAME="VALUE"`),
		"curly quotes":          each("NAME=“VALUE”"),
		"backquotes":            each("NAME=`VALUE`"),
		"each pair in quotes":   each(`"NAME=VALUE"`),
		"everything in quotes":  `"` + all + `"`,
		"carriage returns":      each("NAME=VALUE\r"),
		"a line each":           each("\n\tNAME=VALUE") + ",\r\n",
		"spaces":                each(" NAME = VALUE "),
		"quotes within spaces":  each(`NAME= "VALUE"` + "\r"),
		"no-break spaces":       each("NAME=VALUE\u00a0"),
		"zero-width spaces":     each("NAME=\u200bVALUE"),
		"a byte order mark":     "\ufeff" + all,
		"single quotes, in cmd": strings.Replace(all, "ACME", "'ACME'", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if got := generate(t, typed); !maps.Equal(got, want) {
				t.Errorf("%q generates:\n%v\nbut %q generates:\n%v", typed, got, all, want)
			}
		})
	}
}

func TestQuotesThatArePartOfACookie(t *testing.T) {
	for _, want := range []string{`say "hi"`, "dogs'", "a b;c=d"} {
		file := protoFile(t, "a.proto", "a", "x.io/a", serviceText("S"))
		if got := mustModel(t, newRequest("cookie_value="+want, file)).Protocol.CookieValue; got != want {
			t.Errorf("the cookie is %q, want %q", got, want)
		}
	}
}

func TestMistypedParameters(t *testing.T) {
	for parameter, want := range map[string]string{
		`cookie_value="a,b"`:                    "cannot contain a comma",
		`cookie_value=\"a\"`:                    "remove the quotes",
		`cookie_key="ACME`:                      "remove the quotes",
		`cookie_value=" a"`:                     "part of the cookie",
		`cookie_value=a"`:                       "remove the quotes",
		"cookie_value=a\nb":                     "cannot span lines",
		"cookie_value=a protocol_version=2":     "put a comma before protocol_version",
		"cookie_value=a;cookie_key=K":           "put a comma before cookie_key",
		"cookie_value=a\nhashicorp_adapter":     "put a comma before hashicorp_adapter",
		"Ma.proto=x.io/b paths=source_relative": "put a comma before paths",
		"cookie_key=$ACME":                      "a name such as ACME_PLUGIN",
	} {
		t.Run(parameter, func(t *testing.T) {
			checkError(t, newRequest(parameter, protoFile(t, "a.proto", "a", "x.io/a", serviceText("S", "Get"))), want)
		})
	}
}

// An option's text is exactly what its author quoted, so nothing is removed from it.
func TestCookiesThatCannotBeMeant(t *testing.T) {
	const reserved, system = "the launch protocol already uses", "needs that variable"
	for _, c := range []struct {
		name, value, want string
		onlyAsOption      bool
	}{
		{name: "cookie_key", value: "GOPLUGIN_HOST", want: reserved},
		{name: "cookie_key", value: "GOPLUGIN_DEBUG", want: reserved},
		{name: "cookie_key", value: "goplugin_describe", want: reserved},
		{name: "cookie_key", value: "GOPLUGIN_ATTACH", want: reserved},
		{name: "cookie_key", value: "TF_REATTACH_PROVIDERS", want: reserved},
		{name: "cookie_key", value: "Path", want: system},
		{name: "cookie_key", value: "TMPDIR", want: system},
		{name: "cookie_key", value: "ACME PLUGIN", want: "no quotes, spaces"},
		{name: "cookie_value", value: "a\u200bb", want: "invisible"},
		{name: "cookie_value", value: "a\x1bb", want: "control character"},
		{name: "cookie_key", value: `"ACME"`, want: "no quotes, spaces", onlyAsOption: true},
		{name: "cookie_key", value: "ACME\r", want: "no quotes, spaces", onlyAsOption: true},
		{name: "cookie_key", value: "\ufeffACME", want: "no quotes, spaces", onlyAsOption: true},
		{name: "cookie_value", value: "'acme'", want: "part of the cookie", onlyAsOption: true},
		{name: "cookie_value", value: "acme ", want: "part of the cookie", onlyAsOption: true},
		{name: "cookie_value", value: "acme\r", want: "part of the cookie", onlyAsOption: true},
	} {
		t.Run(c.name+"="+c.value, func(t *testing.T) {
			field := c.name + ": " + strconv.Quote(c.value)
			request := func(parameter, rest string) {
				checkError(t, newRequest(parameter, protoFile(t, "a.proto", "a", "x.io/a", rest)), c.name, c.want)
			}
			request("", serviceText("S")+"options { [goplugin.v1.file] { "+field+" } }")
			request("", `service { name: "S" options { [goplugin.v1.service] { `+field+" } } }")
			if !c.onlyAsOption {
				request(c.name+"="+c.value, serviceText("S"))
			}
		})
	}
}
