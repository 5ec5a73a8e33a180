package supervisor

import (
	"math/rand/v2"
	"slices"
	"time"
)

// Policy has the fields of goplugin.RestartPolicy, with the defaults filled in.
type Policy struct {
	MaxRestarts            int
	Window                 time.Duration
	MinBackoff, MaxBackoff time.Duration
}

// budget applies a policy to the crashes so far.
type budget struct {
	policy  Policy
	crashes []time.Time
}

// forget drops the crashes that have left the window. It is not called between
// failed restarts, or a plugin that is slow to fail would be tried for ever.
func (b *budget) forget(now time.Time) {
	b.crashes = slices.DeleteFunc(b.crashes, func(crash time.Time) bool { return now.Sub(crash) > b.policy.Window })
}

// spend returns the delay before the next restart, or false if the budget allows no more restarts.
func (b *budget) spend(now time.Time) (time.Duration, bool) {
	if len(b.crashes) >= b.policy.MaxRestarts {
		return 0, false
	}
	delay := min(b.policy.MinBackoff, b.policy.MaxBackoff)
	for range b.crashes {
		delay += min(delay, b.policy.MaxBackoff-delay)
	}
	b.crashes = append(b.crashes, now)
	return delay - rand.N(delay/2+1), true
}
