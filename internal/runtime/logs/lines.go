package logs

import "bytes"

// MaxLine is the length at which a line is cut. A piece of this length is always followed by
// another piece of the same line, which may be empty.
const MaxLine = 1 << 20

// keepBuffer is the most that an idle [Lines] holds on to.
const keepBuffer = 4 << 10

// Lines splits what is written to it into lines, in bounded memory.
type Lines struct {
	// Line receives each line without its ending, and must not keep it.
	Line    func(line []byte)
	partial []byte
}

// Write never fails.
func (l *Lines) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		room := MaxLine - len(l.partial)
		line, after, complete := bytes.Cut(rest, []byte{'\n'})
		if len(line) >= room {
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

// Hurry has nothing to do, since Line must not block.
func (*Lines) Hurry() {}

func (l *Lines) emit() {
	l.Line(bytes.TrimSuffix(l.partial, []byte{'\r'}))
	l.partial = l.partial[:0]
	if cap(l.partial) > keepBuffer {
		l.partial = nil
	}
}
