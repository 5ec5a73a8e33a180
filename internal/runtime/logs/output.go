package logs

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// closeLimit is how long the output that is left when a plugin has stopped may take to log.
const closeLimit = 2 * time.Second

// Destination is where a host wants one plugin's output, across the plugin's processes.
type Destination struct {
	Logger *slog.Logger
	// Stdout and Stderr, where they are set, get the raw bytes in place of log records.
	Stdout, Stderr io.Writer

	queue Queue
	// discarding means that Close has stopped waiting for output, and closed that Close has returned.
	discarding, closed atomic.Bool
	// latest is the last output that queued anything.
	latest atomic.Pointer[Output]
	// dropped counts the bytes that were lost, until that is reported.
	dropped atomic.Int64
}

// Close delivers what is queued, in bounded time. It discards the rest, and logs how much that was.
func (d *Destination) Close() {
	d.queue.Flush(closeLimit)
	d.discarding.Store(true)
	d.queue.Flush(stallLimit)
	d.queue.add(0, func() {
		if !d.closed.Load() {
			d.reportLoss(d.latest.Load())
		}
	}, func() bool { return false })
	d.queue.Flush(stallLimit)
	d.closed.Store(true)
}

func (d *Destination) reportLoss(output *Output) {
	if lost := d.dropped.Swap(0); lost > 0 {
		output.logger().Warn("some of the plugin's output was dropped, because the host's logger or writer did not keep up", "bytes", lost)
	}
}

// Output is the output of one process.
type Output struct {
	to *Destination
	// logger is made on the queue's goroutine, since even adding an attribute runs the host's code.
	logger func() *slog.Logger
	stderr Tail
}

// Output returns the output of a new process of the plugin with this name.
func (d *Destination) Output(name string) *Output {
	return &Output{to: d, logger: sync.OnceValue(func() *slog.Logger { return d.Logger.With(NameKey, name) })}
}

// Log adds a record of the runtime's own. It never waits.
func (o *Output) Log(level slog.Level, message string, args ...any) {
	size := len(message)
	for _, arg := range args {
		text, _ := arg.(string)
		size += len(text)
	}
	o.enqueue(size, func() { o.logger().Log(context.Background(), level, message, args...) }, func() bool { return false })
}

// Flush waits up to limit for what has been written so far to be delivered.
func (o *Output) Flush(limit time.Duration) { o.to.queue.Flush(limit) }

// LastWords returns the tail of stderr, which is kept whatever becomes of the log.
func (o *Output) LastWords() string { return o.stderr.String() }

func (o *Output) enqueue(size int, deliver func(), patient func() bool) {
	o.to.latest.Store(o)
	queued := o.to.queue.add(size, func() {
		if o.to.discarding.Load() {
			o.to.dropped.Add(int64(size))
			return
		}
		deliver()
		o.to.reportLoss(o)
	}, patient)
	if !queued {
		o.to.dropped.Add(int64(size))
	}
}

// Stream takes what a process writes to stdout or to stderr. Writing to it never fails.
type Stream struct {
	output  *Output
	raw     io.Writer
	lines   Lines
	hurried atomic.Bool
}

// Stdout returns a new stream for the process's stdout.
func (o *Output) Stdout() *Stream { return o.stream(o.to.Stdout, nil) }

// Stderr returns a new stream for the process's stderr.
func (o *Output) Stderr() *Stream { return o.stream(o.to.Stderr, &o.stderr) }

func (o *Output) stream(raw io.Writer, tail *Tail) *Stream {
	s := &Stream{output: o, raw: raw}
	forward := sync.OnceValue(func() func([]byte) { return Forward(o.logger()) })
	s.lines.Tail = tail
	s.lines.Line = func(line []byte) {
		if raw == nil {
			s.enqueue(line, func(line []byte) { forward()(line) })
		}
	}
	return s
}

func (s *Stream) Write(p []byte) (int, error) {
	if s.raw != nil && len(p) > 0 {
		s.enqueue(p, func(p []byte) { _, _ = s.raw.Write(p) }) // A writer that fails must not stop the plugin.
	}
	return s.lines.Write(p)
}

// Close delivers a last line that has no ending.
func (s *Stream) Close() error { return s.lines.Close() }

// Hurry stops writes from waiting for room in the queue, because the process has ended and others wait for its last words.
func (s *Stream) Hurry() { s.hurried.Store(true) }

func (s *Stream) enqueue(text []byte, deliver func([]byte)) {
	text = bytes.Clone(text)
	s.output.enqueue(len(text), func() { deliver(text) }, func() bool { return !s.hurried.Load() })
}
