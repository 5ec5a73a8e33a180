package conn

import (
	"context"
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

func TestAbandoningCancelsAndWaitsForTheHandler(t *testing.T) {
	var calls numberedCalls
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	end, _ := calls.begin(7, cancel)
	returned := calls.abandon(7)
	if ctx.Err() == nil || wait.Closed(returned) {
		t.Fatalf("while the handler runs, its context has the error %v, and returned is %t", ctx.Err(), wait.Closed(returned))
	}
	end()
	<-returned
}

func TestNoticeMayOvertakeItsCall(t *testing.T) {
	var calls numberedCalls
	for number := range uint64(3 * maxAbandoned) {
		if calls.abandon(number) != nil {
			t.Fatalf("the notice of call %d waits for a handler that is not running", number)
		}
	}
	if _, ok := calls.begin(3*maxAbandoned-1, func() {}); ok {
		t.Error("an abandoned call began")
	}
	if len(calls.abandoned) != maxAbandoned || len(calls.order) != maxAbandoned {
		t.Errorf("%d numbers are remembered, want %d", len(calls.abandoned), maxAbandoned)
	}
}
