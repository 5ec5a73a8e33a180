package wrap_test

import (
	"context"
	"errors"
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
