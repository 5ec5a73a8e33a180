package logs

import "bytes"

// MaxLine is the longest line that is interpreted. A longer one is logged in pieces.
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

func (l *Lines) emit() {
	l.Line(bytes.TrimSuffix(l.partial, []byte{'\r'}))
	l.partial = l.partial[:0]
	if cap(l.partial) > keepBuffer {
		l.partial = nil
	}
}
