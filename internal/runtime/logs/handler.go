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
	return handler{slog.NewJSONHandler(&rewriter{w: w, maxLine: maxLine}, &slog.HandlerOptions{Level: level})}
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
	when := record.Time.AppendFormat(make([]byte, 0, len(hclogTime)), hclogTime)
	record.Message = string(when) + " " + levelName(record.Level) + " " + record.Message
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

// rewriter turns each line that [handler] makes into hclog's form. slog makes one write at a time.
type rewriter struct {
	w       io.Writer
	maxLine int
	// line is kept only for its capacity.
	line []byte
}

func (r *rewriter) Write(p []byte) (int, error) {
	when, rest, _ := bytes.Cut(bytes.TrimPrefix(p, []byte(slogStart)), []byte(" "))
	level, rest, _ := bytes.Cut(rest, []byte(" "))
	line := r.line[:0]
	line = append(line, `{"@level":"`...)
	line = append(line, level...)
	line = append(line, `","@timestamp":"`...)
	line = append(line, when...)
	line = append(line, `","@message":"`...)
	message := len(line) - len(`"`)
	line = append(line, renameReserved(rest)...)
	if len(line) >= r.maxLine || overflows(line) {
		short := shorten(string(line[message:]), r.maxLine/16) // Escaping makes at most six bytes of one.
		line = append(line[:message], short...)
	}
	if cap(line) <= keepBuffer {
		r.line = line
	}
	_, err := r.w.Write(line)
	return len(p), err
}

// renameReserved renames the attributes that have hclog's own keys. hashicorp/go-plugin panics if
// such an attribute is not a string.
func renameReserved(attrs []byte) []byte {
	if bytes.IndexByte(attrs, '@') < 0 {
		return attrs
	}
	for _, key := range []string{`@level":`, `@message":`, `@timestamp":`} {
		attrs = bytes.ReplaceAll(attrs, []byte(`"`+key), []byte(`"_`+key))
	}
	return attrs
}

// overflows reports whether a line has a number that no float64 holds, for which
// hashicorp/go-plugin rejects the whole line. Only a line with a long number or an exponent is parsed.
func overflows(line []byte) bool {
	const safeDigits = 200 // A number this long is still in range with an exponent of two digits.
	digits, exponent := 0, false
	for _, c := range line {
		switch {
		case c >= '0' && c <= '9':
			digits++
			if digits > safeDigits || exponent && digits > 2 {
				return json.Unmarshal(line, new(any)) != nil
			}
		case digits == 0 && !exponent:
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
