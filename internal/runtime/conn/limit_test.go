package conn

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// queue has a call take a place, and returns a channel that is closed once the call has the place.
func queue(t *testing.T, p *place) <-chan struct{} {
	taken := wait.Go(func() {
		if err := p.take(t.Context()); err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	return taken
}

func TestAbandonedHandlersKeepTheirPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := NewLimit(1, nil)
		waiting, betweenMessages := &place{limit: limit}, &place{limit: limit}
		queue(t, waiting)
		releases := []func(){waiting.keep(), betweenMessages.keep()}
		waiting.finish()
		betweenMessages.finish()
		next := queue(t, &place{limit: limit})
		for i, release := range releases {
			if wait.Closed(next) {
				t.Fatalf("a call got a place while %d handlers were running", len(releases)-i)
			}
			release()
			synctest.Wait()
		}
		<-next
	})
}

func TestStreamThatEndsWhileQueuedTakesNoPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := NewLimit(1, nil)
		first, stream := &place{limit: limit}, &place{limit: limit}
		queue(t, first)
		queue(t, stream)
		stream.finish()
		first.finish()
		<-queue(t, &place{limit: limit})
	})
}

func TestQueueEndsWithTheContextOrThePlugin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closing := make(chan struct{})
		limit := NewLimit(1, closing)
		queue(t, &place{limit: limit})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := (&place{limit: limit}).take(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled call got the error %v", err)
		}
		queued := &place{limit: limit}
		taken := queue(t, queued)
		close(closing)
		<-taken
		if queued.held {
			t.Error("a call got a place beyond the limit")
		}
	})
}
