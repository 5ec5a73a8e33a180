package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"
)

const (
	// hashicorp/go-plugin wants exactly six fractional digits.
	hclogTime = "2006-01-02T15:04:05.000000Z07:00"
	// slogStart is how slog's JSON handler starts a record at info level with no time.
	slogStart = `{"level":"INFO","msg":"`
)

// NewHandler returns a handler that writes hclog's JSON, which both kinds of host read, for the
// records from a level up. It shortens a record whose line would be longer than maxLine or has a
// huge number, because the host would not parse such a line.
func NewHandler(w io.Writer, level slog.Level, maxLine int) slog.Handler {
	// hashicorp/go-plugin panics if an attribute displaces one of these with a non-string.
	reserved := strings.NewReplacer(
		`"@level":`, `"_@level":`, `"@message":`, `"_@message":`, `"@timestamp":`, `"_@timestamp":`)
	return handler{slog.NewJSONHandler(rewriter{w, maxLine, reserved}, &slog.HandlerOptions{Level: level})}
}

// handler leaves the encoding to slog. It sends the time and the level through
// in the message, because ReplaceAttr cannot tell them from attributes of the same name.
type handler struct{ json slog.Handler }

// Enabled counts every level below trace as trace, which is how such a record is written.
func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.json.Enabled(ctx, max(level, LevelTrace))
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler { return handler{h.json.WithAttrs(attrs)} }
func (h handler) WithGroup(name string) slog.Handler       { return handler{h.json.WithGroup(name)} }

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	if record.Time.IsZero() {
		record.Time = time.Now()
	}
	record.Message = record.Time.Format(hclogTime) + " " + levelName(record.Level) + " " + record.Message
	record.Time, record.Level = time.Time{}, slog.LevelInfo
	return h.json.Handle(ctx, record)
}

func levelName(level slog.Level) string {
	switch {
	case level >= slog.LevelError:
		return "error"
	case level >= slog.LevelWarn:
		return "warn"
	case level >= slog.LevelInfo:
		return "info"
	case level >= slog.LevelDebug:
		return "debug"
	}
	return "trace"
}

// rewriter turns each line that [handler] makes into hclog's form.
type rewriter struct {
	w        io.Writer
	maxLine  int
	reserved *strings.Replacer
}

func (r rewriter) Write(p []byte) (int, error) {
	when, rest, _ := strings.Cut(string(bytes.TrimPrefix(p, []byte(slogStart))), " ")
	level, rest, _ := strings.Cut(rest, " ")
	start := fmt.Sprintf(`{"@level":%q,"@timestamp":%q,"@message":`, level, when)
	rest = `"` + r.reserved.Replace(rest)
	if len(start)+len(rest) >= r.maxLine || overflows(start, rest) {
		rest = shorten(rest, r.maxLine/16) // Escaping makes at most six bytes of one.
	}
	_, err := io.WriteString(r.w, start+rest)
	return len(p), err
}

// overflows reports whether a line has a number that no float64 holds, for which
// hashicorp/go-plugin rejects the whole line. Only a line with a long number or an exponent is parsed.
func overflows(start, rest string) bool {
	const safeDigits = 200 // A number this long is still in range with an exponent of two digits.
	digits, exponent := 0, false
	for i := range len(rest) {
		switch c := rest[i]; {
		case c >= '0' && c <= '9':
			digits++
			if digits > safeDigits || exponent && digits > 2 {
				return json.Unmarshal([]byte(start+rest), new(any)) != nil
			}
		case c != '+':
			digits, exponent = 0, digits > 0 && (c == 'e' || c == 'E')
		}
	}
	return false
}

// shorten cuts the message, and the attributes that follow it, to size bytes each.
func shorten(rest string, size int) string {
	var message string
	decoder := json.NewDecoder(strings.NewReader(rest))
	_ = decoder.Decode(&message) // slog wrote the message, so it is a valid string.
	attrs := strings.TrimSuffix(strings.TrimPrefix(rest[decoder.InputOffset():], ","), "}\n")
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text[:min(len(text), size)]) // A string always encodes.
		return quoted
	}
	return fmt.Sprintf("%s,\"truncated\":%s}\n", quote(message), quote(attrs))
}
