package logs

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// Tail's bounds, in bytes.
const (
	tailSize = 8 << 10
	headSize = 8 << 10
)

// Tail keeps the end of a process's output. It also keeps the start of a crash
// report, which has the cause and which a long goroutine dump would push out.
type Tail struct {
	// Level is the host's. A tail goes into errors, so it leaves out the records below that level.
	Level slog.Level

	mu       sync.Mutex
	levels   lineLevels
	head     []byte
	end      []byte
	headOpen bool
	skipped  bool
}

// Add appends a line.
func (t *Tail) Add(line []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if level, declared := t.levels.next(line); declared && level < t.Level {
		return
	}
	if startsTrace(line) && !t.headOpen {
		t.head = append(t.head[:0], lastLines(t.end, headSize/4)...)
		t.end = t.end[:0]
		t.headOpen, t.skipped = true, false
	}
	if t.headOpen {
		room := headSize - len(t.head) - 1
		t.headOpen = len(line) < room
		if t.headOpen || startsTrace(line) {
			t.head = append(t.head, line[:min(len(line), room)]...)
			t.head = append(t.head, '\n')
			return
		}
	}
	if len(line) >= tailSize {
		line = line[len(line)-tailSize+1:]
		t.end = t.end[:0]
		t.skipped = true
	}
	t.end = append(append(t.end, line...), '\n')
	if len(t.end) > 2*tailSize {
		t.end = append(t.end[:0], lastLines(t.end, tailSize)...)
		t.skipped = true
	}
}

// String returns at most 16 KiB and a mark where lines were left out.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	end, gap := lastLines(t.end, tailSize), ""
	if t.skipped || len(end) < len(t.end) {
		gap = "[...]\n"
	}
	return strings.TrimSpace(string(t.head) + gap + string(end))
}

// lastLines returns the whole lines among the last size bytes.
func lastLines(text []byte, size int) []byte {
	if len(text) <= size {
		return text
	}
	_, after, _ := bytes.Cut(text[len(text)-size-1:], []byte{'\n'})
	return after
}

// Excerpt picks a few printable lines from a tail: the start of its last crash report, or else its end.
func Excerpt(tail string) []string {
	const maxLines, maxWidth = 10, 400
	lines := slices.DeleteFunc(strings.Split(tail, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	start := max(0, len(lines)-maxLines)
	// Node's report begins with no fixed words, but ends with Node's version.
	fromNode := len(lines) > 0 && strings.HasPrefix(lines[len(lines)-1], "Node.js v")
	for i, line := range lines {
		// Python puts the cause last.
		if startsTrace([]byte(line)) && !strings.HasPrefix(line, "Traceback") || fromNode && namesAnError(line) {
			start = i
		}
	}
	lines = lines[start:min(len(lines), start+maxLines)]
	for i, line := range lines {
		if len(line) > maxWidth {
			line = line[:maxWidth] + "..."
		}
		lines[i] = plaintext.Line(line)
	}
	return lines
}

// namesAnError reports whether a line begins with the name of a JavaScript error's class.
func namesAnError(line string) bool {
	name, _, _ := strings.Cut(line, " ")
	return strings.HasSuffix(strings.TrimSuffix(name, ":"), "Error")
}
