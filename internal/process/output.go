package process

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// Bounds on reading after the child has ended. They matter only when a
// descendant has escaped the kill and still holds a pipe.
const (
	drainQuiet = 10 * time.Millisecond
	drainReads = 64
	drainLimit = 2 * time.Second
)

var streamNames = [2]string{"stdout", "stderr"}

// Output copies a child's two streams.
type Output struct {
	readers [2]*os.File
	copied  [2]chan struct{}
	once    sync.Once
}

func copyOutput(readers [2]*os.File, stdout, stderr io.WriteCloser) *Output {
	o := &Output{readers: readers}
	for i, w := range []io.WriteCloser{stdout, stderr} {
		o.copied[i] = make(chan struct{})
		go func() {
			defer close(o.copied[i])
			Drain(w, readers[i])
			_ = w.Close() // It only flushes a line.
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
	// The last words may still be in the pipe. A read that
	// starts late fails without looking, so one time-out does not show that it is empty.
	for reads, quiet := 0, 0; reads < drainReads && quiet < 2; reads++ {
		_ = r.SetReadDeadline(time.Now().Add(drainQuiet)) // Deadlines have just worked.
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
			_ = r.SetReadDeadline(time.Now()) // Windows has none, but its job leaves no writer.
		}
		deadline := time.Now().Add(drainLimit)
		for _, copied := range o.copied {
			select {
			case <-copied:
			case <-time.After(time.Until(deadline)):
			}
		}
		closeAll(o.readers[:]...)
	})
}
