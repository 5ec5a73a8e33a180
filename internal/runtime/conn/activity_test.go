package conn

import (
	"context"
	"testing"
)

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
