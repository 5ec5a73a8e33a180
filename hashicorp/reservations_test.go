package hashicorp

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func init() { timeToCall = time.Hour }

func TestReservationsEndWithTheirCallsOrInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r reservations
		var holds atomic.Int64
		add := func() {
			holds.Add(1)
			r.add(func() { holds.Add(-1) })
		}
		expect := func(when string, want int64) {
			t.Helper()
			synctest.Wait()
			if got := holds.Load(); got != want {
				t.Errorf("%s: %d holds, want %d", when, got, want)
			}
		}
		add()
		add()
		r.redeem()
		expect("with one call to come", 1)
		r.redeem()
		r.redeem()
		expect("after both calls, and one more", 0)

		time.Sleep(timeToCall / 2)
		add()
		time.Sleep(timeToCall - time.Nanosecond)
		expect("just before the latest lapses", 1)
		time.Sleep(time.Nanosecond)
		expect("when it has lapsed", 0)

		add()
		r.end()
		add()
		expect("after the end", 0)
	})
}
