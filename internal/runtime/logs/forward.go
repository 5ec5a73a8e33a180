package logs

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"unicode"
)

// Forward returns a function that logs the lines of one output stream.
func Forward(logger *slog.Logger) func(line []byte) {
	handler := logger.Handler()
	escape := IsBuiltin(handler)
	plain := slog.LevelInfo
	return func(line []byte) {
		if len(bytes.TrimSpace(line)) == 0 {
			return
		}
		switch {
		case startsTrace(line):
			plain = slog.LevelError
		case line[0] == '{':
			plain = slog.LevelInfo // The process still logs, so an earlier trace was not a crash.
		}
		record := Parse(line, plain)
		if !handler.Enabled(context.Background(), record.Level) {
			return
		}
		if escape {
			record.Message = Printable(record.Message, "\t")
		}
		_ = handler.Handle(context.Background(), record) // As in slog.Logger, there is nobody to tell.
	}
}

// IsBuiltin reports whether h is the handler that slog starts with. Unlike slog's
// text and JSON handlers, that handler writes a message without quoting it.
func IsBuiltin(h slog.Handler) bool {
	return fmt.Sprintf("%T", h) == "*slog.defaultHandler"
}

// Printable escapes the control characters that are not in keep, so that a
// plugin's text cannot forge a record or drive a terminal.
func Printable(text, keep string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && !strings.ContainsRune(keep, r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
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
