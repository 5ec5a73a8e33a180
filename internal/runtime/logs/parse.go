// Package logs carries a plugin's output into the host's slog.Logger.
package logs

import (
	"encoding/json"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NameKey is the key of the attribute that names the plugin in each of the host's records.
const NameKey = "plugin"

// maxGroupDepth bounds the work for nested objects. Objects that are deeper stay text.
const maxGroupDepth = 8

// parse makes a record of a line of hclog JSON, slog JSON or plain text. What it cannot interpret
// becomes the message as it is. The level and the time are those of a line that has none of its own.
func parse(line string, level slog.Level, arrived time.Time) slog.Record {
	if record, ok := parseJSON(line, level, arrived); ok {
		return record
	}
	return slog.NewRecord(arrived, level, line, 0)
}

func parseJSON(line string, level slog.Level, arrived time.Time) (slog.Record, bool) {
	fields, ok := parseObject(line, make([]field, 0, 16)) // That many stay on the stack.
	if !ok {
		return slog.Record{}, false
	}
	messageKey, levelKey, timeKey := "@message", "@level", "@timestamp"
	if isSlog(fields) {
		messageKey, levelKey, timeKey = slog.MessageKey, slog.LevelKey, slog.TimeKey
	}
	message, fields, ok := take(fields, messageKey, func(s string) (string, bool) { return s, true })
	if !ok {
		return slog.Record{}, false
	}
	record := slog.NewRecord(arrived, level, message, 0)
	if level, rest, ok := take(fields, levelKey, parseLevel); ok {
		record.Level, fields = level, rest
	}
	if when, rest, ok := take(fields, timeKey, parseTime); ok {
		record.Time, fields = when, rest
	}
	for _, f := range yieldToHost(fields) {
		record.AddAttrs(slog.Attr{Key: f.key, Value: f.value(0)})
	}
	return record, true
}

// isSlog tells slog's records from hclog's. Either may have attributes with the other's
// keys, but both write their own level and message before such attributes.
func isSlog(fields []field) bool {
	hasLevel, hasMessage := false, false
	for _, f := range fields {
		switch {
		case !f.isString():
		case f.key == "@message":
			return hasLevel && hasMessage
		case f.key == slog.LevelKey:
			hasLevel = true
		case f.key == slog.MessageKey:
			hasMessage = true
		}
	}
	return true
}

// take removes the first field named key, if it is a string that parses.
func take[T any](fields []field, key string, parse func(string) (T, bool)) (T, []field, bool) {
	for i, f := range fields {
		if f.key != key || !f.isString() {
			continue
		}
		if value, ok := parse(f.text); ok {
			return value, slices.Delete(fields, i, i+1), true
		}
	}
	var zero T
	return zero, fields, false
}

// yieldToHost renames the fields whose keys the host's own record has. With a duplicate key, most readers
// of a log would take the plugin's value. Each such key gains underscores in front until it is unique.
func yieldToHost(fields []field) []field {
	var taken map[string]bool
	renamed := map[string]string{}
	for i, f := range fields {
		switch f.key {
		// slog lifts the members of a group with no name to the top level, where they could clash too.
		case NameKey, slog.LevelKey, slog.MessageKey, slog.TimeKey, slog.SourceKey, "":
		default:
			continue
		}
		if taken == nil {
			taken = make(map[string]bool, len(fields))
			for _, other := range fields {
				taken[other.key] = true
			}
		}
		if renamed[f.key] == "" {
			key := "_" + f.key
			for taken[key] {
				key = "_" + key
			}
			renamed[f.key] = key
		}
		fields[i].key = renamed[f.key]
	}
	return fields
}

func attrs(fields []field, depth int) []slog.Attr {
	out := make([]slog.Attr, len(fields))
	for i, f := range fields {
		out[i] = slog.Attr{Key: f.key, Value: f.value(depth)}
	}
	return out
}

func (f field) value(depth int) slog.Value {
	switch f.raw[0] {
	case '"':
		return slog.StringValue(f.text)
	case 't', 'f':
		return slog.BoolValue(f.raw[0] == 't')
	case 'n':
		return slog.AnyValue(nil)
	case '{':
		if fields, ok := parseObject(f.raw, nil); ok && len(fields) > 0 && depth < maxGroupDepth {
			return slog.GroupValue(attrs(fields, depth+1)...)
		}
	case '[':
	default:
		return number(f.raw)
	}
	return slog.AnyValue(rawJSON(f.raw))
}

func number(text string) slog.Value {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return slog.Int64Value(n)
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return slog.Uint64Value(n)
	}
	if n, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
		return slog.Float64Value(n)
	}
	return slog.AnyValue(json.Number(text))
}

// rawJSON is text to a text handler, and JSON to a JSON handler.
type rawJSON string

func (r rawJSON) MarshalJSON() ([]byte, error) { return []byte(r), nil }

func parseTime(text string) (time.Time, bool) {
	when, err := time.Parse(time.RFC3339Nano, text)
	return when, err == nil
}
