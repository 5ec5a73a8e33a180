package logs

import (
	"bytes"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/slogtest"
	"time"

	"github.com/goplugin/goplugin/internal/plaintext"
)

var parseCases = map[string]string{
	`plain`:                           `{"level":"INFO","msg":"plain"}`,
	`[TRACE] x`:                       `{"level":"DEBUG-4","msg":"[TRACE] x"}`,
	`2026/01/02 03:04:05 [WARN] x`:    `{"level":"WARN","msg":"2026/01/02 03:04:05 [WARN] x"}`,
	`2026/01/02 03:04:05 ERROR x`:     `{"level":"ERROR","msg":"2026/01/02 03:04:05 ERROR x"}`,
	`time=1 level=DEBUG msg=x`:        `{"level":"DEBUG","msg":"time=1 level=DEBUG msg=x"}`,
	`no [ERROR] here`:                 `{"level":"INFO","msg":"no [ERROR] here"}`,
	`{"@message":42}`:                 `{"level":"INFO","msg":"{\"@message\":42}"}`,
	`{"@message":"x"`:                 `{"level":"INFO","msg":"{\"@message\":\"x\""}`,
	`{"@message":"x","@level":7}`:     `{"level":"INFO","msg":"x","@level":7}`,
	`{"@message":"x","@timestamp":1}`: `{"level":"INFO","msg":"x","@timestamp":1}`,
	`{"level":"WARN+1","msg":"x","z":1,"a":{"b":[1,"c"],"d":null,"e":{}}}`:             `{"level":"WARN+1","msg":"x","z":1,"a":{"b":[1,"c"],"d":null,"e":{}}}`,
	`{"@level":"error","@message":"x","i":-9007199254740993,"u":18446744073709551615}`: `{"level":"ERROR","msg":"x","i":-9007199254740993,"u":18446744073709551615}`,
	`{"msg":"x","big":123456789012345678901234567890,"f":0.5,"ok":false}`:              `{"level":"INFO","msg":"x","big":123456789012345678901234567890,"f":0.5,"ok":false}`,
}

func recordOf(line []byte) slog.Record {
	level, _ := declaredLevel(line)
	return parse(string(line), level, time.Now())
}

// forward logs lines as a plugin's stderr, and returns the process's output.
func forward(t *testing.T, logger *slog.Logger, lines ...string) *Output {
	t.Helper()
	to := &Destination{Logger: logger}
	output := to.Output("store")
	output.logger = func() *slog.Logger { return logger }
	_, _ = output.Stderr().Write([]byte(strings.Join(lines, "\n") + "\n")) // It cannot fail.
	if err := to.Close(); err != nil {
		t.Fatal(err)
	}
	return output
}

// render formats a record without its time.
func render(t *testing.T, record slog.Record) string {
	t.Helper()
	var out bytes.Buffer
	record.Time = time.Time{}
	if err := slog.NewJSONHandler(&out, nil).Handle(t.Context(), record); err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(out.String())
}

func TestParse(t *testing.T) {
	for line, want := range parseCases {
		if got := render(t, recordOf([]byte(line))); got != want {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
	if got := recordOf([]byte(`{"@message":"x","@timestamp":"2026-01-02T03:04:05.000006Z"}`)).Time; got.Nanosecond() != 6000 || got.Day() != 2 {
		t.Errorf("the time is %v, want 2026-01-02T03:04:05.000006Z", got)
	}
}

func FuzzParse(f *testing.F) {
	for line := range parseCases {
		f.Add([]byte(line))
	}
	f.Add([]byte(`{"msg":"deep","a":` + strings.Repeat(`{"a":`, 50) + "1" + strings.Repeat("}", 51)))
	f.Fuzz(func(t *testing.T, line []byte) {
		record := recordOf(line)
		if !json.Valid(line) && record.Message != string(line) {
			t.Fatalf("plain text became %q", record.Message)
		}
		if got := render(t, record); !json.Valid([]byte(got)) || strings.Contains(got, "\n") {
			t.Fatalf("the record renders as %q", got)
		}
	})
}

func FuzzLines(f *testing.F) {
	f.Add([]byte("one\r\ntwo\n\nthree"), uint8(2))
	f.Add([]byte("noise\npanic: x\n"+strings.Repeat("goroutine\n", 3000)), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, chunk uint8) {
		var tail Tail
		var got []byte
		lines := Lines{Line: func(line []byte) {
			tail.Add(line)
			got = append(got, line...)
		}}
		for part := range slices.Chunk(data, int(chunk)+1) {
			_, _ = lines.Write(part)
		}
		_ = lines.Close()
		strip := strings.NewReplacer("\r", "", "\n", "").Replace
		if strip(string(got)) != strip(string(data)) || bytes.Contains(got, []byte("\n")) {
			t.Fatalf("the lines add up to %q", got)
		}
		if len(tail.String()) > headSize+tailSize+10 || len(Excerpt(tail.String())) > 10 {
			t.Fatalf("the tail has %d bytes", len(tail.String()))
		}
	})
}

func TestTailKeepsTheCauseAndTheEnd(t *testing.T) {
	var tail Tail
	add := func(line string, times int) {
		for range times {
			tail.Add([]byte(line))
		}
	}
	add("panic: recovered long ago", 1)
	add("noise", 10_000)
	add("about to fail", 1)
	add("panic: the cause "+strings.Repeat("x", 100), 1)
	add("goroutine dump", 10_000)
	add("the end", 1)
	got := tail.String()
	for _, want := range []string{"about to fail\npanic: the cause", "\n[...]\n", "goroutine dump\nthe end"} {
		if !strings.Contains(got, want) {
			t.Errorf("the tail lacks %q", want)
		}
	}
	if first := Excerpt(got)[0]; !strings.HasPrefix(first, "panic: the cause") {
		t.Errorf("the excerpt starts with %q, want the last panic", first)
	}
}

func TestForwardEscapesForTheBuiltinHandler(t *testing.T) {
	var out bytes.Buffer
	log.SetOutput(&out)
	defer log.SetOutput(os.Stderr)
	const hostile = `one\nERROR forged\u001b[2J\u009b\u202e\u2028`
	line := `{"@message":"X","X":"X","group":{"X":["X"]}}`
	forward(t, slog.Default(), strings.ReplaceAll(line, "X", hostile), "plain \x9b\x1b\r.")
	got := out.String()
	if strings.Count(got, "forged") != 5 || strings.Count(got, "\n") != 2 || plaintext.Lines(got) != got {
		t.Errorf("logged %q, want two lines with every control character escaped", got)
	}
}

func TestRecordsBelowTheHostsLevelStayOutOfTheTailAndTheLog(t *testing.T) {
	var out bytes.Buffer
	output := forward(t, slog.New(slog.NewTextHandler(&out, nil)),
		`{"@level":"debug","@message":"secret"}`, `{"time":"x","level":"DEBUG+1","msg":"secret"}`,
		`{"level": "trace", "message": "secret"}`, "2026/01/02 03:04:05 [DEBUG] secret", "level=DEBUG secret",
		`{"@level":"debug","@message":"`+strings.Repeat("secret", MaxLine/2)+`"}`,
		"[TRACE] "+strings.Repeat("x", MaxLine-len("[TRACE] ")), "plain", "[INFO] told",
		`{"@level":"debug","@message":"secret, cut short by a cra`)
	if got := output.LastWords(); got != "plain\n[INFO] told" {
		t.Errorf("the tail is %.200q, want only the plain line and the record at info", got)
	}
	if got := out.String(); strings.Contains(got, "secret") || strings.Count(got, "\n") != 2 {
		t.Errorf("the log is %.200q, want only the plain line and the record at info", got)
	}
}

func TestLevelIsTheLowestThatTheLoggerTakes(t *testing.T) {
	for enabled, want := range map[slog.Level]slog.Level{-100: -8, -4: -4, 0: 0, 1: 4, 8: 8, 9: 12} {
		to := &Destination{Logger: slog.New(slog.NewTextHandler(nil, &slog.HandlerOptions{Level: enabled}))}
		if got := to.Output("p").Level(); got != want {
			t.Errorf("the level for a logger at %d is %d, want %d", enabled, got, want)
		}
	}
}

func TestForwardLogsACrashAsErrors(t *testing.T) {
	var out bytes.Buffer
	forward(t, slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelError})),
		"before", "panic: x", "main.go:1", `{"msg":"alive"}`, "after")
	if got := out.String(); strings.Count(got, "\n") != 2 || !strings.Contains(got, "main.go:1") {
		t.Errorf("logged %q as errors, want only the two lines of the panic", got)
	}
}

func TestHandlerKeepsSlogsRules(t *testing.T) {
	var out bytes.Buffer
	slogtest.Run(t, func(t *testing.T) slog.Handler {
		if strings.HasSuffix(t.Name(), "/zero-time") {
			t.Skip("hclog's form always has a time")
		}
		out.Reset()
		return NewHandler(&out, LevelTrace, MaxLine)
	}, func(t *testing.T) map[string]any {
		var fields map[string]any
		if err := json.Unmarshal(out.Bytes(), &fields); err != nil {
			t.Fatal(err)
		}
		for from, to := range map[string]string{"@message": slog.MessageKey, "@level": slog.LevelKey, "@timestamp": slog.TimeKey} {
			fields[to] = fields[from]
		}
		return fields
	})
}

func TestHandlerRoundTrip(t *testing.T) {
	var out bytes.Buffer
	logger := slog.New(NewHandler(&out, LevelTrace, 1000))
	next := func() string {
		defer out.Reset()
		if out.Len() > 1000 {
			t.Errorf("a line has %d bytes, want at most 1000", out.Len())
		}
		return render(t, recordOf(bytes.TrimSpace(out.Bytes())))
	}
	logger.With("@level", 1).Warn(`a "b" c`, slog.Group("@message", "msg", 2))
	if got, want := next(), `{"level":"WARN","msg":"a \"b\" c","_@level":1,"_@message":{"msg":2}}`; got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	logger.Error("long", "data", strings.Repeat("\x00", 5000))
	if got := next(); !strings.HasPrefix(got, `{"level":"ERROR","msg":"long","truncated":"\"data\":`) {
		t.Errorf("got %s, want the record with its attributes under \"truncated\"", got)
	}
}

func TestExcerptKeepsTheCauseOfNodesCrash(t *testing.T) {
	for _, cause := range []string{"Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'left-pad'", "TypeError: x is not a function"} {
		report := "Error: an earlier one\nfile.js:1\n  throw new Error(text);\n  ^\n\n" + cause + "\n" + strings.Repeat("    at frame (file.js:1:1)\n", 10) + "\nNode.js v20.20.2"
		if first := Excerpt(report)[0]; first != cause {
			t.Errorf("the excerpt begins with %q, want %q", first, cause)
		}
	}
}
