package hashicorp

import (
	"context"
	"log/slog"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/logs"
)

// WithLogger is [goplugin.WithLogger] for an hclog logger, in a launch of any kind of plugin.
//
// Records keep their levels, trace included, and their attributes, with dots in the keys of a group.
// The logger's name gains the plugin's, and then that of the plugin's own hclog logger. Control
// characters in messages, names and keys are escaped, since hclog would write them as they are.
func WithLogger(logger hclog.Logger) goplugin.LaunchOption {
	if logger == nil {
		return bridge.LaunchOption(func(l *bridge.Launch) {
			l.Invalid("hashicorp.WithLogger(nil): pass a logger, such as hclog.Default()")
		})
	}
	return goplugin.WithLogger(slog.New(handler{logger: logger}))
}

// handler is an [slog.Handler] that writes to hclog.
type handler struct {
	logger hclog.Logger
	// prefix has the open groups, each followed by a dot.
	prefix string
	args   []any
}

func levelOf(level slog.Level) hclog.Level {
	switch {
	case level < slog.LevelDebug:
		return hclog.Trace
	case level < slog.LevelInfo:
		return hclog.Debug
	case level < slog.LevelWarn:
		return hclog.Info
	case level < slog.LevelError:
		return hclog.Warn
	}
	return hclog.Error
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	switch levelOf(level) {
	case hclog.Trace:
		return h.logger.IsTrace()
	case hclog.Debug:
		return h.logger.IsDebug()
	case hclog.Info:
		return h.logger.IsInfo()
	case hclog.Warn:
		return h.logger.IsWarn()
	default:
		return h.logger.IsError()
	}
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	h.args = slices.Clip(h.args)
	for attr := range record.Attrs {
		h.add(h.prefix, attr)
	}
	h.logger.Log(levelOf(record.Level), plaintext.Line(record.Message), h.args...)
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.args = slices.Clip(h.args)
	for _, attr := range attrs {
		if attr.Key == logs.NameKey {
			h.logger = h.logger.Named(plaintext.Line(attr.Value.String()))
			continue
		}
		h.add(h.prefix, attr)
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

func (h *handler) add(prefix string, attr slog.Attr) {
	key, value := prefix+attr.Key, attr.Value.Resolve()
	switch {
	case value.Kind() == slog.KindGroup:
		for _, member := range value.Group() {
			h.add(key+".", member)
		}
	case key == "@module":
		h.logger = h.logger.Named(plaintext.Line(value.String()))
	case key == "@level", key == "@message", key == "@timestamp": // In JSON they would replace hclog's own.
		h.args = append(h.args, "_"+key, value.Any())
	default:
		h.args = append(h.args, plaintext.Line(key), value.Any())
	}
}
