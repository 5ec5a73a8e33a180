package logs

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Destination is where a host wants one plugin's output, across the plugin's processes.
type Destination struct {
	Logger *slog.Logger
	// Stdout and Stderr, where they are set, get the raw bytes in place of log records.
	Stdout, Stderr io.Writer

	queue queue
}

// Flush waits up to limit for what has been written so far to be delivered. It does not wait for
// a logger that has paused, and what is left is delivered later.
func (d *Destination) Flush(limit time.Duration) { d.queue.flush(limit) }

// Close delivers what is queued, in bounded time. It fails if any output has ever been lost.
func (d *Destination) Close() error { return d.queue.close() }

// Output is the output of one process.
type Output struct {
	to    *Destination
	queue *queue
	// queued is the part of the queue's size that comes from this process. The queue's mutex guards it.
	queued int
	// logger is made at its first use, since even adding an attribute runs the host's code.
	logger func() *slog.Logger
	// stderr is made when the process starts, and has the level that the logger had then.
	stderr func() *Tail
}

// Output returns the output of a new process of the plugin with this name.
func (d *Destination) Output(name string) *Output { return d.OutputTo(d, name) }

// OutputTo is [Destination.Output] for a process that has the logger and the writers of another
// destination. It shares this one's queue, so that a writer never gets two writes at once.
func (d *Destination) OutputTo(other *Destination, name string) *Output {
	o := &Output{to: other, queue: &d.queue}
	o.logger = sync.OnceValue(func() *slog.Logger { return other.Logger.With(NameKey, name) })
	o.stderr = sync.OnceValue(func() *Tail { return &Tail{Level: o.askLevel()} })
	return o
}

// Level returns the lowest level that the host's logger had enabled at the process's start.
func (o *Output) Level() slog.Level { return o.stderr().Level }

// askLevel assumes slog's default level of a logger that blocks or panics.
func (o *Output) askLevel() slog.Level {
	var level atomic.Int64
	wait.For(wait.Go(func() {
		defer func() { _ = recover() }() // The queue reports the panic with the first record.
		level.Store(int64(lowestLevel(o.logger())))
	}), pauseAfter)
	return slog.Level(level.Load())
}

// Log adds a record of the runtime's own. It never waits.
func (o *Output) Log(level slog.Level, message string, args ...any) {
	next := o.record(level, message, args...)
	next.bytes = len(message)
	for _, arg := range args {
		text, _ := arg.(string)
		next.bytes += len(text)
	}
	o.queue.add(next, func() bool { return true })
}

func (o *Output) record(level slog.Level, message string, args ...any) job {
	return job{from: o, run: func() error {
		o.logger().Log(context.Background(), level, message, args...)
		return nil
	}}
}

// Flush is [Destination.Flush].
func (o *Output) Flush(limit time.Duration) { o.queue.flush(limit) }

// LastWords returns the tail of stderr, which is kept whatever becomes of the log.
func (o *Output) LastWords() string { return o.stderr().String() }

// Stream takes what a process writes to stdout or to stderr. Writing to it never fails.
type Stream struct {
	output *Output
	// raw is nil if the stream is logged, and tail is nil for stdout.
	raw       io.Writer
	tail      *Tail
	lines     Lines
	forwarder forwarder
	hurried   atomic.Bool
}

// Stdout returns a new stream for the process's stdout.
func (o *Output) Stdout() *Stream { return o.stream(o.to.Stdout, nil) }

// Stderr returns a new stream for the process's stderr.
func (o *Output) Stderr() *Stream { return o.stream(o.to.Stderr, o.stderr()) }

func (o *Output) stream(raw io.Writer, tail *Tail) *Stream {
	s := &Stream{output: o, raw: raw, tail: tail}
	s.lines.Line = s.takeLine
	return s
}

func (s *Stream) Write(p []byte) (int, error) {
	if s.raw != nil && len(p) > 0 {
		chunk := bytes.Clone(p)
		s.enqueue(len(chunk), func() error {
			_, err := s.raw.Write(chunk)
			return err
		})
	}
	return s.lines.Write(p)
}

func (s *Stream) takeLine(line []byte) {
	if s.tail != nil {
		s.tail.Add(line)
	}
	if s.raw != nil {
		return
	}
	level, blank := s.forwarder.next(line)
	if blank {
		return
	}
	text, arrived := string(line), time.Now()
	s.enqueue(len(text), func() error { return logLine(s.output.logger().Handler(), text, level, arrived) })
}

func (s *Stream) enqueue(size int, deliver func() error) {
	s.output.queue.add(job{from: s.output, bytes: size, run: deliver}, s.hurried.Load)
}

// Close delivers a last line that has no ending.
func (s *Stream) Close() error { return s.lines.Close() }

// Hurry stops writes from waiting for the logger, because the report of the process's end is
// waiting for its last words.
func (s *Stream) Hurry() {
	q := s.output.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	s.hurried.Store(true)
	q.notify()
}
