package wrap_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goplugin/goplugin/wrap/testdata/handles"
)

// slowTimer is a context that never ends, as if its timer had yet to fire. It has no deadline until one is stored.
type slowTimer struct {
	context.Context
	deadline atomic.Pointer[time.Time]
}

func (c *slowTimer) Deadline() (time.Time, bool) {
	if deadline := c.deadline.Load(); deadline != nil {
		return *deadline, true
	}
	return time.Time{}, false
}

func TestDeadlineBesideResultsIsNotACancellation(t *testing.T) {
	for _, expired := range []bool{false, true} {
		ctx := &slowTimer{Context: t.Context()}
		h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
			if expired {
				ctx.deadline.Store(new(time.Now()))
			}
			return handles.Bundle{Padding: []byte("so far")}, context.Canceled
		})
		out, err := h.Trade(ctx, handles.Bundle{})
		equal(t, "the results", string(out.Padding), "so far")
		equal(t, "whether the error is a deadline", errors.Is(err, context.DeadlineExceeded), expired)
		equal(t, "whether the error is a cancellation", errors.Is(err, context.Canceled), !expired)
	}
}

func TestCallThatEndsByItsContext(t *testing.T) {
	var runs atomic.Int32
	started := make(chan struct{}, 8)
	h, _ := launch(t, func(ctx context.Context, _ handles.Bundle) (handles.Bundle, error) {
		runs.Add(1)
		started <- struct{}{}
		<-ctx.Done()
		return handles.Bundle{}, ctx.Err()
	})
	shutdown := errors.New("shutdown")
	for _, cause := range []error{nil, shutdown} {
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() {
			<-started
			cancel(cause)
		}()
		for range 2 {
			_, err := h.Trade(ctx, handles.Bundle{})
			wantEnd(t, err, context.Canceled, cause)
		}
	}
	equal(t, "the runs, of which an ended context makes none", runs.Load(), 2)
	for _, cause := range []error{nil, shutdown} {
		ctx, cancel := context.WithTimeoutCause(t.Context(), 20*time.Millisecond, cause)
		_, err := h.Trade(ctx, handles.Bundle{})
		cancel()
		wantEnd(t, err, context.DeadlineExceeded, cause)
	}
}

func wantEnd(t *testing.T, err, end, cause error) {
	t.Helper()
	if cause == nil {
		equal(t, "the error", err, end)
	} else if !errors.Is(err, end) || !errors.Is(err, cause) {
		t.Errorf("the error is %v, want one that matches %v and %v", err, end, cause)
	}
}

func TestOwnErrorGainsTheCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	shutdown := errors.New("shutdown")
	h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) {
		return handles.Bundle{}, fmt.Errorf("trade: %w", context.Canceled)
	}, watch(func(any, error) { cancel(shutdown) }))
	_, err := h.Trade(ctx, handles.Bundle{})
	wantEnd(t, err, context.Canceled, shutdown)
	wantError(t, err, "trade: ")
}
