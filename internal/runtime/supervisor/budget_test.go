package supervisor

import (
	"testing"
	"time"
)

func TestBudget(t *testing.T) {
	b := budget{policy: Policy{MaxRestarts: 5, Window: time.Minute, MinBackoff: time.Second, MaxBackoff: 5 * time.Second}}
	start := time.Now()
	exact := 0
	for _, most := range []time.Duration{1, 2, 4, 5, 5} {
		most *= time.Second
		delay, ok := b.spend(start)
		if !ok || delay > most || delay < most/2 {
			t.Fatalf("got %v, %t; want %v less jitter", delay, ok, most)
		}
		if delay == most {
			exact++
		}
	}
	if exact == 5 {
		t.Error("there is no jitter")
	}
	b.forget(start.Add(time.Minute))
	if _, ok := b.spend(start); ok {
		t.Error("the budget is not spent")
	}
	b.forget(start.Add(time.Minute + 1))
	if delay, ok := b.spend(start); !ok || delay > time.Second {
		t.Errorf("after the window, got %v, %t", delay, ok)
	}
}
