package logs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// The tests that sleep run on a fake clock.

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

// flood writes a number of bytes, in chunks that pipes deliver.
func flood(stream *Stream, size int) {
	chunk := append(bytes.Repeat([]byte("x"), 8<<10-1), '\n')
	for range size / len(chunk) {
		_, _ = stream.Write(chunk) // It cannot fail.
	}
}

// pausing is a writer that takes nothing for a time, and then counts what it gets.
func pausing(pause time.Duration, got *int) io.Writer {
	resume := time.Now().Add(pause)
	return writerFunc(func(p []byte) error {
		time.Sleep(time.Until(resume))
		*got += len(p)
		return nil
	})
}

func TestSlowWriterLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 4 << 20
		got := 0
		to := &Destination{Stdout: writerFunc(func(p []byte) error {
			time.Sleep(pauseAfter / 4)
			got += len(p)
			return nil
		})}
		flood(to.Output("slow").Stdout(), size)
		if err := to.Close(); err != nil || got != size {
			t.Errorf("the writer got %d bytes, and Close gave %v; want %d and no error", got, err, size)
		}
	})
}

func TestPauseWithinTheBoundLosesNothing(t *testing.T) {
	for _, size := range []int{8 << 10, backlog / 4, capacity + backlog/4} {
		synctest.Test(t, func(t *testing.T) {
			got := 0
			to := &Destination{Stdout: pausing(patience-time.Millisecond, &got)}
			flood(to.Output("paused").Stdout(), size)
			if err := to.Close(); err != nil || got != size {
				t.Errorf("the writer got %d bytes, and Close gave %v; want %d and no error", got, err, size)
			}
		})
	}
}

func TestPausedWriterHoldsUpNeitherLastWordsNorTheNextProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, start := 0, time.Now()
		writer := pausing(patience/2, &got)
		to := &Destination{Logger: slog.New(slog.DiscardHandler), Stdout: writer, Stderr: writer}
		output := to.Output("paused")
		stdout := output.Stdout()
		time.AfterFunc(2*pauseAfter, stdout.Hurry)
		flood(stdout, backlog)
		_, _ = to.Output("next").Stdout().Write([]byte("banner\n")) // It cannot fail.
		output.Flush(time.Hour)
		if took := time.Since(start); took != 2*pauseAfter {
			t.Errorf("writing and flushing took %v, want them to end with the call of Hurry", took)
		}
		if err := to.Close(); err != nil || got != backlog+len("banner\n") {
			t.Errorf("the writer got %d bytes, and Close gave %v; want all and no error", got, err)
		}
	})
}

func TestLossPastTheBoundIsLoggedAndFailsClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = capacity + 1<<20
		var log bytes.Buffer
		got := 0
		to := &Destination{Logger: slog.New(slog.NewTextHandler(&log, nil)), Stdout: pausing(time.Hour, &got)}
		flood(to.Output("stuck").Stdout(), size)
		time.Sleep(time.Hour)
		err := to.Close()
		if want := fmt.Sprint(size-got, " bytes"); !errors.Is(err, errTooSlow) || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Close gave %v, want an error that begins with %q", err, want)
		}
		if want := fmt.Sprint("bytes=", size-got); !strings.Contains(log.String(), want) {
			t.Errorf("the log is %q, want a warning with %q", &log, want)
		}
	})
}

func TestCloseIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, start := 0, time.Now()
		to := &Destination{Logger: slog.New(slog.DiscardHandler), Stdout: pausing(time.Hour, &got)}
		flood(to.Output("stuck").Stdout(), pace)
		err := to.Close()
		if took := time.Since(start); !errors.Is(err, errTooSlow) || took != patience {
			t.Errorf("Close gave %v after %v, want the loss after %v", err, took, patience)
		}
		time.Sleep(time.Hour)
	})
}

func TestWriterThatFailsLosesOnlyItsWrite(t *testing.T) {
	for cause, fail := range map[string]func() error{
		"it panicked: broken":  func() error { panic("broken") },
		"runtime.Goexit":       func() error { runtime.Goexit(); return nil },
		syscall.ENOSPC.Error(): func() error { return syscall.ENOSPC },
	} {
		synctest.Test(t, func(t *testing.T) {
			var log, got strings.Builder
			to := &Destination{Logger: slog.New(slog.NewTextHandler(&log, nil)), Stdout: writerFunc(func(p []byte) error {
				if string(p) == "bad" {
					return fail()
				}
				got.Write(p)
				return nil
			})}
			stream := to.Output("failing").Stdout()
			for _, text := range []string{"a", "bad", "bad", "b"} {
				_, _ = stream.Write([]byte(text)) // It cannot fail.
			}
			said := fmt.Sprint(to.Close())
			if got.String() != "ab" || !strings.HasPrefix(said, "6 bytes") || !strings.Contains(said, cause) {
				t.Errorf("the writer got %q, and Close gave %q; want ab, and a loss for %q", &got, said, cause)
			}
			if strings.Count(log.String(), cause) != 1 {
				t.Errorf("the log is %q, want one warning about %q", &log, cause)
			}
		})
	}
}

func TestLoggerThatPanicsFailsClose(t *testing.T) {
	broken := writerFunc(func([]byte) error { panic("broken") })
	to := &Destination{Logger: slog.New(slog.NewTextHandler(broken, nil))}
	_, _ = to.Output("p").Stderr().Write([]byte("line\n")) // It cannot fail.
	if err := to.Close(); err == nil {
		t.Error("Close gave no error")
	}
}
