package logs

import (
	"bytes"
	"context"
	"log/slog"
	"reflect"
	"time"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// forwarder follows the levels of the lines in one output stream.
type forwarder struct {
	levels lineLevels
	// plain is the level of a line that declares none.
	plain slog.Level
}

// next returns the level of a line, unless the line is blank.
func (f *forwarder) next(line []byte) (_ slog.Level, blank bool) {
	level, declared := f.levels.next(line)
	switch {
	case len(bytes.TrimSpace(line)) == 0:
		return 0, true
	case startsTrace(line):
		f.plain = slog.LevelError
	case line[0] == '{':
		f.plain = slog.LevelInfo // The process still logs, so an earlier trace was not a crash.
	}
	if !declared {
		level = f.plain
	}
	return level, false
}

func logLine(handler slog.Handler, line string, level slog.Level, arrived time.Time) error {
	record := parse(line, level, arrived)
	if !handler.Enabled(context.Background(), record.Level) {
		return nil
	}
	if IsBuiltin(handler) {
		record.Message = plaintext.Line(record.Message)
	}
	return handler.Handle(context.Background(), record)
}

// IsBuiltin reports whether h is the handler that slog starts with. Unlike slog's
// text and JSON handlers, that handler writes a message without quoting it. All three quote
// the keys and the values of attributes.
func IsBuiltin(h slog.Handler) bool {
	return reflect.TypeOf(h).String() == "*slog.defaultHandler"
}

// startsTrace reports whether a line is the first of a crash report.
func startsTrace(line []byte) bool {
	for _, prefix := range []string{"panic: ", "fatal error: ", "SIGSEGV: ", "SIGABRT: ", "SIGQUIT: ", "Traceback (most recent call last)"} {
		if bytes.HasPrefix(line, []byte(prefix)) {
			return true
		}
	}
	return false
}
