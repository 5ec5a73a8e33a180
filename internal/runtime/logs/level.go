package logs

import (
	"bytes"
	"context"
	"log/slog"
	"strconv"
	"strings"
	"unicode"
)

const (
	// LevelTrace is hclog's level below debug.
	LevelTrace = slog.LevelDebug - levelStep
	// levelNone is the level of a logger that takes nothing.
	levelNone = slog.LevelError + levelStep
	levelStep = 4
)

// lowestLevel returns the lowest of the named levels that a logger has enabled.
func lowestLevel(logger *slog.Logger) slog.Level {
	level := LevelTrace
	for level < levelNone && !logger.Enabled(context.Background(), level) {
		level += levelStep
	}
	return level
}

// HostLevel reads the level that a host has given its plugin. A foreign host gives none, and
// expects every record.
func HostLevel(value string) slog.Level {
	level, err := strconv.Atoi(value)
	if err != nil {
		return LevelTrace
	}
	return slog.Level(level)
}

// lineLevels finds the level that each line of a stream declares.
type lineLevels struct {
	level    slog.Level
	declared bool
	// continues means that the latest line was cut at [MaxLine], so that the next is a piece of it.
	continues bool
}

func (l *lineLevels) next(line []byte) (_ slog.Level, declared bool) {
	if !l.continues {
		l.level, l.declared = declaredLevel(line)
	}
	l.continues = len(line) == MaxLine
	return l.level, l.declared
}

func declaredLevel(line []byte) (_ slog.Level, declared bool) {
	if !bytes.HasPrefix(line, []byte("{")) {
		return plainLevel(string(line))
	}
	return jsonLevel(line)
}

// jsonLevel also finds the level of a record that does not parse, because a crash or [MaxLine] has
// cut it short. slog and hclog write their own level before any attribute.
func jsonLevel(line []byte) (_ slog.Level, declared bool) {
	for {
		before, after, found := bytes.Cut(line, []byte(`level":`))
		if !found {
			return 0, false
		}
		line = after
		isKey := bytes.HasSuffix(before, []byte(`"`)) || bytes.HasSuffix(before, []byte(`"@`))
		value, isString := bytes.CutPrefix(bytes.TrimLeft(after, " \t"), []byte(`"`))
		name, _, complete := bytes.Cut(value, []byte(`"`))
		if isKey && isString && complete && len(name) > 0 && !bytes.ContainsFunc(name, isNotInName) {
			return parseLevel(string(name))
		}
	}
}

func isNotInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '+' && r != '-'
}

func parseLevel(text string) (slog.Level, bool) {
	switch strings.ToLower(text) {
	case "trace":
		return LevelTrace, true
	case "debug":
		return slog.LevelDebug, true
	case "info":
		return slog.LevelInfo, true
	case "warn", "warning":
		return slog.LevelWarn, true
	case "error", "err", "fatal", "critical":
		return slog.LevelError, true
	}
	var level slog.Level
	err := level.UnmarshalText([]byte(text))
	return level, err == nil
}

// plainLevel finds a level at the start of a line, after any timestamp:
// "[WARN] x" from hclog and log, or "WARN x" and "level=WARN" from slog.
func plainLevel(text string) (slog.Level, bool) {
	for i, word := range strings.SplitN(text, " ", 4) {
		switch {
		case word == "":
			return 0, false
		case word[0] >= '0' && word[0] <= '9', strings.HasPrefix(word, "time="):
			continue
		case word[0] == '[' && word[len(word)-1] == ']':
			return parseLevel(word[1 : len(word)-1])
		case strings.HasPrefix(word, "level="):
			return parseLevel(word[len("level="):])
		case i > 0 && word == strings.ToUpper(word):
			return parseLevel(word)
		}
		break
	}
	return 0, false
}
