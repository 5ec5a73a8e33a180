package logs

import (
	"bytes"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// flood writes twice what the queue holds, and returns how much that is.
func flood(stream *Stream) int {
	chunk := append(bytes.Repeat([]byte("x"), 8<<10-1), '\n')
	for range 2 * queueSize / len(chunk) {
		_, _ = stream.Write(chunk) // It cannot fail.
	}
	return 2 * queueSize
}

func TestSlowWriterLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := 0
		to := &Destination{Stderr: writerFunc(func(p []byte) {
			time.Sleep(stallLimit / 4) // The clock is fake.
			got += len(p)
		})}
		output := to.Output("slow")
		want := flood(output.Stderr())
		if to.Close(); got != want {
			t.Errorf("the writer got %d bytes, want %d", got, want)
		}
	})
}

func TestStalledWriterHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		resume, start := make(chan struct{}), time.Now()
		to := &Destination{Logger: slog.New(slog.NewTextHandler(&log, nil)), Stderr: writerFunc(func([]byte) { <-resume })}
		output := to.Output("stalled")
		stream := output.Stderr()
		flood(stream)
		_, _ = stream.Write([]byte("last words\n")) // It cannot fail.
		if output.Flush(time.Hour); time.Since(start) > stallLimit {
			t.Errorf("writing and flushing took %v, want at most %v", time.Since(start), stallLimit)
		}
		if !strings.HasSuffix(output.LastWords(), "last words") {
			t.Error("the tail of stderr lacks the last line")
		}
		close(resume)
		synctest.Wait()
		if to.Close(); !strings.Contains(log.String(), "output was dropped") {
			t.Errorf("the log does not report the loss: %q", &log)
		}
	})
}

func TestQueueSurvivesGoexit(t *testing.T) {
	var got []string
	to := &Destination{Stdout: writerFunc(func(p []byte) {
		got = append(got, string(p))
		runtime.Goexit()
	})}
	stream := to.Output("exiting").Stdout()
	for _, text := range []string{"a", "b", "c"} {
		_, _ = stream.Write([]byte(text)) // It cannot fail.
	}
	if to.Close(); strings.Join(got, "") != "abc" {
		t.Errorf("the writer got %q, want a, b and c", got)
	}
}

func TestCloseReportsWhatASlowWriterMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		got := 0
		to := &Destination{Logger: slog.New(slog.NewTextHandler(&log, nil)), Stderr: writerFunc(func(p []byte) {
			time.Sleep(stallLimit / 10) // The clock is fake.
			got += len(p)
		})}
		stream := to.Output("slow").Stderr()
		stream.Hurry()
		for range 100 {
			_, _ = stream.Write([]byte("ten bytes\n")) // It cannot fail.
		}
		if to.Close(); got == 1000 || !strings.Contains(log.String(), fmt.Sprint("bytes=", 1000-got)) {
			t.Errorf("the writer got %d of 1000 bytes, and the log says: %q", got, &log)
		}
	})
}
