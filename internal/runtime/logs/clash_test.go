package logs

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

func TestTheHostsKeysWin(t *testing.T) {
	const start = `{"level":"WARN","msg":"m","plugin":"store",`
	for line, want := range map[string]string{
		`{"@level":"warn","@message":"m","plugin":"p","level":9,"msg":"x","time":1,"source":"s"}`: `"_plugin":"p","_level":9,"_msg":"x","_time":1,"_source":"s"}`,
		`{"level":"WARN","msg":"m","level":"debug","msg":"x"}`:                                    `"_level":"debug","_msg":"x"}`,
		`{"level":"WARN","msg":"m","plugin":"inner","_plugin":"innermost"}`:                       `"__plugin":"inner","_plugin":"innermost"}`,
		`{"level":"WARN","msg":"m","plugin":{"level":1},"g":{"plugin":2}}`:                        `"_plugin":{"level":1},"g":{"plugin":2}}`,
		`{"level":"WARN","msg":"m","":{"plugin":"p"}}`:                                            `"_":{"plugin":"p"}}`,
		`{"level":"WARN","msg":"m","\u0070lugin":"p"}`:                                            `"_plugin":"p"}`,
	} {
		var out bytes.Buffer
		// Like many, this host's handler assumes that the built-in keys have their built-in types.
		handler := slog.NewJSONHandler(&out, &slog.HandlerOptions{ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
			if len(groups) == 0 && a.Key == slog.TimeKey && !a.Value.Time().IsZero() {
				return slog.Attr{}
			}
			return a
		}})
		forward(t, slog.New(handler).With(NameKey, "store"), line)
		if got := strings.TrimSpace(out.String()); got != start+want {
			t.Errorf("the line %s\nwas logged as %s\n         want %s", line, got, start+want)
		}
	}
}
