package host

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// timeToOpen is how long an eviction leaves a caller to open the handles that it has been given.
	timeToOpen = 500 * time.Millisecond
	// evictionRecheck is how often a plugin is asked for its handles during that time.
	evictionRecheck = 20 * time.Millisecond
)

// DrainIfUnused implements [supervisor.Process]. A process that is shared with an earlier or a later
// host is never unused.
//
// The host cannot tell whether its own code still has a handle that it has not opened. So an idle
// stop, which has a period, waits until the plugin says that it has no handles. An eviction waits
// only for timeToOpen, and returns what remains of that.
func (s *Session) DrainIfUnused(period time.Duration, unused chan<- struct{}) (remaining time.Duration, drained bool) {
	if s.found.Attached || s.config.Outlive {
		return 0, false
	}
	if client := s.link.NetRPC(); client != nil && client.HasBrokered() {
		return cmp.Or(period, evictionRecheck), false
	}
	var leftToOpen time.Duration
	remaining = s.plugin.Activity().IfUnused(period, unused, func(lastUse time.Time) {
		if period == 0 && s.link.MayHaveGiven() {
			leftToOpen = max(0, timeToOpen-time.Since(lastUse))
		}
		// A handle can reach the host only during a use, so an answer holds until the next use.
		answer := s.noHandlesSince.Load()
		evictable := period == 0 && leftToOpen == 0
		drained = evictable || s.link.Hello() == nil || answer != nil && answer.Equal(lastUse)
		if drained {
			s.link.Drain()
			return
		}
		s.askForHandles(lastUse, cmp.Or(period, evictionRecheck), unused)
	})
	if drained {
		return 0, true
	}
	return cmp.Or(remaining, leftToOpen), false
}

// askForHandles sends on unused when it is worth looking again: at once if the plugin has no
// handles, and otherwise after another period.
func (s *Session) askForHandles(lastUse time.Time, period time.Duration, unused chan<- struct{}) {
	if s.counting.Swap(true) {
		return
	}
	s.link.Go(func(life context.Context) {
		ctx, cancel := wait.WithTimeout(life, s.config.ExitWait, nil)
		defer cancel()
		count := new(wire.HandleCount)
		_ = s.link.Control(ctx, wire.MethodCountHandles, new(emptypb.Empty), count) // No answer counts as none.
		if count.GetLive() == 0 {
			s.noHandlesSince.Store(&lastUse)
		} else {
			wait.For(life.Done(), period)
		}
		s.counting.Store(false)
		select {
		case unused <- struct{}{}:
		default:
		}
	})
}
