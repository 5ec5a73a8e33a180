package logs

import (
	"bytes"
	"sync/atomic"
)

// MaxLine is the longest line that is interpreted. A longer one is logged in pieces.
const MaxLine = 1 << 20

// keepBuffer is the most that an idle [Lines] holds on to.
const keepBuffer = 4 << 10

// Lines splits what is written to it into lines, in bounded memory.
type Lines struct {
	// Line receives each line without its ending, and must not keep it.
	Line func(line []byte)
	// Tail, if it is set, gets every line, even after [Lines.Hurry].
	Tail    *Tail
	partial []byte
	hurried atomic.Bool
}

// Write never fails.
func (l *Lines) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		room := MaxLine - len(l.partial)
		line, after, complete := bytes.Cut(rest, []byte{'\n'})
		if len(line) > room {
			line, after, complete = rest[:room], rest[room:], true
		}
		l.partial = append(l.partial, line...)
		if complete {
			l.emit()
		}
		rest = after
	}
	return len(p), nil
}

// Close emits a last line that has no ending.
func (l *Lines) Close() error {
	if len(l.partial) > 0 {
		l.emit()
	}
	return nil
}

// Hurry stops calling Line, which is taking too long. It may be called during a Write.
func (l *Lines) Hurry() { l.hurried.Store(true) }

func (l *Lines) emit() {
	line := bytes.TrimSuffix(l.partial, []byte{'\r'})
	if l.Tail != nil {
		l.Tail.Add(line)
	}
	if !l.hurried.Load() {
		l.Line(line)
	}
	l.partial = l.partial[:0]
	if cap(l.partial) > keepBuffer {
		l.partial = nil
	}
}
