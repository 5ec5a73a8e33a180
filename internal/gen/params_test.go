package gen

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/types/pluginpb"
)

func TestNoParameterIsIgnored(t *testing.T) {
	for text, want := range map[string]string{
		"Module=example.com/app":             `unknown parameter "Module"`,
		"M=example.com/app":                  `unknown parameter "M"`,
		"apilevelMode=API_OPEN":              `unknown parameter "apilevelMode"`,
		"Ma.proto=":                          "Ma.proto has no value",
		"module=":                            "module has no value",
		"cookie_value=a,cookie_value=b":      "cookie_value=a and cookie_value=b contradict",
		"Ma.proto=x.com/a,Ma.proto=x.com/b":  "contradict",
		"annotate_code,annotate_code=false":  "contradict",
		"annotate_code,annotate_code=true":   "",
		"Munused.proto=x.com/a,paths=import": "",
	} {
		_, err := parseParams(&pluginpb.CodeGeneratorRequest{Parameter: &text})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", text, err, want)
		}
	}
}
