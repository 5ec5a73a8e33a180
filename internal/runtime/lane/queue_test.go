package lane

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestQueueIsOpenOnlyWhileLanesAreBrisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q queue
		q.review()
		// play runs rounds in which calls come and go at a rate for each core, and then checks the queue.
		play := func(what string, rounds, arriving, served int, open bool) {
			t.Helper()
			perRate := runtime.GOMAXPROCS(0) * int(round/time.Millisecond)
			for range rounds {
				q.arrived, q.served = arriving*perRate, served*perRate
				time.Sleep(round)
				q.review()
			}
			if q.open != open {
				t.Fatalf("after %s, the queue is open: got %t, want %t", what, q.open, open)
			}
		}
		play("few calls", 10, busyRate-1, busyRate-1, false)
		play("many calls", 1, busyRate, 0, true)
		play("a slow start", slowRounds, busyRate, 1, true)
		play("brisk lanes", 10, briskRate, briskRate, true)
		turn := q.join(func() {})
		play("a round in which no lane came back", 1, briskRate, 0, false)
		if <-turn != nil {
			t.Error("the waiting call got a lane")
		}
		openRounds := 0
		for range 10_000 {
			q.arrived, q.served = 1e6, 1
			time.Sleep(round)
			q.review()
			if q.open {
				openRounds++
			}
		}
		if openRounds == 0 || openRounds > 100 {
			t.Errorf("under slow handlers the queue was open in %d of 10,000 rounds, want a few", openRounds)
		}
	})
}
