package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/goplugin/goplugin/internal/plaintext"
)

func (a *app) newLogger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(jsonWriter{a.stderr}, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}

// A paragraph is an argument of [app.printf] that may have several lines, such as an error.
type paragraph string

// printf escapes each string among its arguments, because much of what is printed comes from a
// plugin, a server or a file's name. Only the format can start a line.
func (a *app) printf(format string, args ...any) {
	escaped := slices.Clone(args)
	for i, arg := range args {
		switch text := arg.(type) {
		case string:
			escaped[i] = plaintext.Line(text)
		case paragraph:
			escaped[i] = plaintext.Indented(string(text))
		}
	}
	_, err := fmt.Fprintf(a.stdout, format, escaped...)
	a.writeErr = cmp.Or(a.writeErr, err)
}

// printJSON writes one line under --json, and otherwise indents.
func (a *app) printJSON(value any) {
	encoder := json.NewEncoder(jsonWriter{a.stdout})
	encoder.SetEscapeHTML(false)
	if !a.json {
		encoder.SetIndent("", "  ")
	}
	err := encoder.Encode(value)
	a.writeErr = cmp.Or(a.writeErr, err)
}

// jsonWriter takes whole values of JSON, and escapes what a terminal would act on.
type jsonWriter struct{ to io.Writer }

func (w jsonWriter) Write(value []byte) (int, error) {
	if _, err := w.to.Write(plaintext.JSON(value)); err != nil {
		return 0, err
	}
	return len(value), nil
}

// report prints an error on stderr. If that fails, there is nowhere left to say so.
func (a *app) report(err error) {
	report := struct {
		Error   string            `json:"error"`
		Code    string            `json:"code,omitempty"`
		Details []json.RawMessage `json:"details,omitempty"`
	}{Error: flagNames.Replace(err.Error())}
	text := report.Error
	if failure, ok := errors.AsType[*callError](err); ok {
		report.Code, report.Details = failure.code.String(), failure.details
		text = fmt.Sprintf("%s: %s", report.Code, text)
		for _, detail := range failure.details {
			text += "\n\t" + string(detail)
		}
	}
	if a.json {
		_ = json.NewEncoder(jsonWriter{a.stderr}).Encode(report)
		return
	}
	_, _ = fmt.Fprintln(a.stderr, "goplugin:", plaintext.Indented(text))
}
