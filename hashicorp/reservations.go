package hashicorp

import (
	"sync"
	"time"
)

// timeToCall is how long a process waits for the call that a stub was dispensed for. Tests, which
// may stall for longer, raise it.
var timeToCall = time.Second

// reservations keep a stub's process between [Dispense] and the call that follows. Without them, a
// reload or an idle stop in that moment would fail the call. The zero value is ready.
type reservations struct {
	mu sync.Mutex
	// count is the number of calls that are expected. While there are any, release lets the process go.
	count   int
	release func()
	// expiry is when the latest reservation lapses. The timer runs while armed is set.
	expiry time.Time
	timer  *time.Timer
	armed  bool
	ended  bool
}

// add takes over a hold on the process.
func (r *reservations) add(release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		release()
		return
	}
	if r.count > 0 {
		release() // One hold does for all.
	} else {
		r.release = release
	}
	r.count++
	r.expiry = time.Now().Add(timeToCall)
	if !r.armed {
		r.armed, r.timer = true, time.AfterFunc(timeToCall, r.expire)
	}
}

// redeem is told of a call that now holds the process itself.
func (r *reservations) redeem() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lower(max(0, r.count-1))
}

func (r *reservations) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if remaining := time.Until(r.expiry); remaining > 0 && r.count > 0 {
		r.timer.Reset(remaining)
		return
	}
	r.armed = false
	r.lower(0)
}

// end drops the present reservations, and all later ones.
func (r *reservations) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
	if r.armed {
		r.timer.Stop()
	}
	r.lower(0)
}

// lower needs the lock.
func (r *reservations) lower(count int) {
	if r.count > 0 && count == 0 {
		r.release()
	}
	r.count = count
}
