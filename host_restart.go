package goplugin

import (
	"cmp"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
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
		c.host.Restart = &supervisor.Policy{
			MaxRestarts: cmp.Or(policy.MaxRestarts, 5),
			Window:      cmp.Or(policy.Window, time.Minute),
			MinBackoff:  cmp.Or(policy.MinBackoff, 100*time.Millisecond),
			MaxBackoff:  cmp.Or(policy.MaxBackoff, max(10*time.Second, policy.MinBackoff)),
		}
	})
}
