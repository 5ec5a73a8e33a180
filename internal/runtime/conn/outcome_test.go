package conn

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/activity"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// lateTimer is a context whose deadline has passed, and whose timer has not fired.
type lateTimer struct{ context.Context }

func (lateTimer) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestADeadlineIsNotReportedAsACancellation(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	const expired = "context deadline exceeded"
	for name, test := range map[string]struct {
		ctx       context.Context
		got, want *status.Status
	}{
		"the other side's cancellation": {lateTimer{t.Context()}, status.New(codes.Canceled, "context canceled"), status.New(codes.DeadlineExceeded, expired)},
		"a stream that was reset":       {lateTimer{t.Context()}, status.New(codes.DeadlineExceeded, "stream terminated by RST_STREAM"), status.New(codes.DeadlineExceeded, expired)},
		"another error":                 {lateTimer{t.Context()}, status.New(codes.NotFound, "no"), status.New(codes.NotFound, "no")},
		"no deadline":                   {t.Context(), status.New(codes.Canceled, "no"), status.New(codes.Canceled, "no")},
		"the caller cancelled first":    {lateTimer{cancelled}, status.New(codes.Canceled, "no"), status.New(codes.Canceled, "no")},
	} {
		link := NewEndpoint(Config{}, "server").NewLink(LinkParams{})
		_, err := link.explain(test.ctx, "/a.B/C", test.got.Err())
		if got := status.Convert(err); got.String() != test.want.String() {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

// The connection breaks at once, but the exit status that explains why takes a moment longer.
func TestCrashJustBeforeTheDeadlineIsNoBareEOF(t *testing.T) {
	for name, crash := range map[string]*fault.CrashError{"unexplained": nil, "explained": {Plugin: "p", ExitCode: 3}} {
		link := NewEndpoint(Config{}, "p").NewLink(LinkParams{Other: fault.Side{Plugin: "p"}, Gone: make(chan struct{})})
		link.markLost()
		want := context.DeadlineExceeded
		if crash != nil {
			link.End(crash)
			want = crash
		}
		ctx, cancel := context.WithDeadline(t.Context(), time.Unix(1, 0))
		defer cancel()
		if _, err := link.explain(ctx, "/a.B/C", status.Error(codes.Unavailable, "EOF")); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestDeadlineThatIsReportedEarlyCountsAsATimeout(t *testing.T) {
	exceeded := fault.New(codes.DeadlineExceeded, "too late")
	for name, test := range map[string]struct {
		left time.Duration
		err  error
		want activity.Outcome
	}{
		"rounded":            {time.Millisecond, exceeded, activity.TimedOut},
		"another error":      {time.Millisecond, io.EOF, activity.Failed},
		"the plugin's timer": {time.Second, exceeded, activity.Failed},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), test.left)
			defer cancel()
			if got := countAs(ctx, test.err, false); got != test.want {
				t.Errorf("%s: got outcome %d, want %d", name, got, test.want)
			}
		})
	}
}
