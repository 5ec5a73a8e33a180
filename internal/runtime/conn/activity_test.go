package conn

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

func TestDeadlineThatIsReportedEarlyCountsAsATimeout(t *testing.T) {
	exceeded := fault.New(codes.DeadlineExceeded, "too late")
	for name, tt := range map[string]struct {
		left time.Duration
		err  error
		want Totals
	}{
		"rounded":            {time.Millisecond, exceeded, Totals{TimedOut: 1}},
		"another error":      {time.Millisecond, io.EOF, Totals{Failed: 1}},
		"the plugin's timer": {time.Second, exceeded, Totals{Failed: 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), tt.left)
			defer cancel()
			e := NewEndpoint(Config{}, "plugin")
			tally := e.beginCall(true)
			tally.end(ctx, tt.err)
			if got := e.activity.Counts().Totals; got != tt.want {
				t.Errorf("%s: got %+v, want %+v", name, got, tt.want)
			}
		})
	}
}

// countOneCall does all that [Activity] adds to a call.
func countOneCall(e *Endpoint) {
	tally := e.beginCall(true)
	tally.move(1)
	tally.move(-1)
	tally.end(context.Background(), nil)
}

func TestCountingACallAllocatesNothing(t *testing.T) {
	e := NewEndpoint(Config{}, "plugin")
	if allocations := testing.AllocsPerRun(100, func() { countOneCall(e) }); allocations != 0 {
		t.Errorf("counting a call takes %v allocations, want none", allocations)
	}
}

func BenchmarkCountingACall(b *testing.B) {
	e := NewEndpoint(Config{}, "plugin")
	for b.Loop() {
		countOneCall(e)
	}
}
