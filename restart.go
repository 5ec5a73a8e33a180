package goplugin

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// RestartPolicy says how a crashed plugin comes back. A zero field takes its default.
type RestartPolicy struct {
	// MaxRestarts is the budget: how many restarts, failed ones included, may
	// fall within Window. The next crash is final. The default is 5.
	MaxRestarts int
	// Window is how long a crash counts against the budget. The default is one minute.
	Window time.Duration
	// The delay starts at MinBackoff and doubles with each crash in the window, up
	// to MaxBackoff. Jitter takes off up to half. The defaults are 100 ms and 10 s.
	MinBackoff, MaxBackoff time.Duration
}

// WithRestart starts a plugin again when it crashes, at the same protocol version
// and with the same checks. Clients keep working, and a call made meanwhile waits
// within its context. A call that was in flight gets the *[CrashError], unless it
// is unary and its RPC declares an idempotency_level: then it is replayed, once.
func WithRestart(policy RestartPolicy) LaunchOption {
	return launchOption(func(c *launchConfig) {
		if policy.MaxRestarts < 0 || min(policy.Window, policy.MinBackoff, policy.MaxBackoff) < 0 {
			c.invalid("WithRestart(%+v): want no negative field", policy)
		}
		c.restart = &RestartPolicy{
			MaxRestarts: cmp.Or(policy.MaxRestarts, 5),
			Window:      cmp.Or(policy.Window, time.Minute),
			MinBackoff:  cmp.Or(policy.MinBackoff, 100*time.Millisecond),
			MaxBackoff:  cmp.Or(policy.MaxBackoff, max(10*time.Second, policy.MinBackoff)),
		}
	})
}

// budget applies a policy to the crashes so far.
type budget struct {
	policy  RestartPolicy
	crashes []time.Time
}

// forget drops the crashes that have left the window. It is not called between
// failed restarts, or a plugin that is slow to fail would be tried for ever.
func (b *budget) forget(now time.Time) {
	b.crashes = slices.DeleteFunc(b.crashes, func(crash time.Time) bool { return now.Sub(crash) > b.policy.Window })
}

// spend returns the delay before the next restart, or false if there is to be none.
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
