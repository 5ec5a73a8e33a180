package activity_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/activity"
)

// countOneCall does all that an activity adds to a call.
func countOneCall(a *activity.Activity) {
	use, began := a.BeginCall(), activity.Now()
	a.AddInFlight(1)
	a.AddInFlight(-1)
	a.EndCall(use, activity.Succeeded, "/a/B", began, activity.Now())
}

func TestCountingACallAllocatesNothing(t *testing.T) {
	a := new(activity.Activity)
	if allocations := testing.AllocsPerRun(100, func() { countOneCall(a) }); allocations != 0 {
		t.Errorf("counting a call takes %v allocations, want none", allocations)
	}
}

func TestIdlePeriodStartsWhenTheLastUseEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, unused, sealed := new(activity.Activity), make(chan struct{}, 1), false
		look := func() time.Duration { return a.IfUnused(time.Minute, unused, func(time.Time) { sealed = true }) }
		release := a.Hold()
		countOneCall(a)
		if remaining := look(); remaining != 0 || sealed || len(unused) > 0 {
			t.Fatalf("during a use: %v remains, sealed is %t, and %d notices came", remaining, sealed, len(unused))
		}
		release()
		<-unused
		if remaining := look(); remaining != time.Minute || sealed {
			t.Fatalf("after the use: %v remains, and sealed is %t", remaining, sealed)
		}
		time.Sleep(time.Minute) // The clock is synctest's.
		look()
		if !sealed {
			t.Error("the plugin was not sealed after the period")
		}
	})
}

func BenchmarkCountingACall(b *testing.B) {
	a := new(activity.Activity)
	for b.Loop() {
		countOneCall(a)
	}
}
