package process

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Bounds on reading after the child has ended. They matter only when a
// descendant has escaped the kill and still holds a pipe.
const (
	drainQuiet = 10 * time.Millisecond
	drainReads = 64
	drainLimit = 3 * time.Second
	// largestPipe is what a pipe can hold, where the child has enlarged it or pages are large.
	largestPipe = 1 << 20
)

var streamNames = [2]string{"stdout", "stderr"}

// Sink takes one of a child's streams. It must accept every write, and is closed after the last write.
type Sink interface {
	io.WriteCloser
	// Hurry asks the sink to wait for nothing, since the report of the child's end is waiting for it.
	Hurry()
}

// Output copies a child's two streams.
type Output struct {
	readers [2]*os.File
	sinks   [2]Sink
	copied  [2]chan struct{}
	once    sync.Once
}

func copyOutput(readers [2]*os.File, stdout, stderr Sink) *Output {
	o := &Output{readers: readers, sinks: [2]Sink{stdout, stderr}}
	for i, w := range o.sinks {
		o.copied[i] = make(chan struct{})
		go func() {
			defer close(o.copied[i])
			Drain(w, readers[i])
			_ = w.Close() // Closing a sink only flushes an unfinished line.
		}()
	}
	return o
}

// Drain copies r until it ends or, once a read deadline has passed, until it is empty.
func Drain(w io.Writer, r *os.File) {
	buf := make([]byte, 8<<10)
	read := func() error {
		n, err := r.Read(buf)
		_, _ = w.Write(buf[:n]) // The pipe must be emptied whatever becomes of the text.
		return err
	}
	var err error
	for err == nil {
		err = read()
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	// The child's last output may still be in the pipe. A read that starts after its deadline
	// fails without looking, so a single time-out does not show that the pipe is empty.
	buf = make([]byte, largestPipe/drainReads)
	for reads, quiet := 0, 0; reads < drainReads && quiet < 2; reads++ {
		_ = r.SetReadDeadline(time.Now().Add(drainQuiet)) // The read above timed out, so this file supports deadlines.
		if err := read(); errors.Is(err, os.ErrDeadlineExceeded) {
			quiet++
		} else if err != nil {
			return
		}
	}
}

// Ended is closed when stderr has ended, as it does when the child and all its descendants have.
func (o *Output) Ended() <-chan struct{} { return o.copied[1] }

// Close delivers what is in the pipes and stops reading, in bounded time.
func (o *Output) Close() {
	o.once.Do(func() {
		for _, r := range o.readers {
			_ = r.SetReadDeadline(time.Now()) // Every output pipe has deadlines.
		}
		for _, sink := range o.sinks {
			sink.Hurry()
		}
		ctx, cancel := wait.WithTimeout(context.Background(), drainLimit, nil)
		defer cancel()
		for _, copied := range o.copied {
			select {
			case <-copied:
			case <-ctx.Done():
			}
		}
		closeAll(o.readers[:]...)
	})
}
