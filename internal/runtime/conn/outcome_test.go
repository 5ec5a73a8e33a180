package conn

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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
		if got := status.Convert(blameDeadline(test.ctx, test.got.Err())); got.String() != test.want.String() {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
