package pluginset

import (
	"time"

	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

const (
	// minTurn is how long a busy plugin goes on taking calls after another has begun to wait for its
	// place. It keeps the set from spending its time on starts.
	minTurn = 500 * time.Millisecond
	// maxTurn bounds the turn of a plugin that has failed to fall idle, which doubles each time.
	maxTurn = time.Minute
	// minDetention is the least time that a plugin gets to fall idle.
	minDetention = time.Second
	// turnCheck is how often the turns are looked at while a plugin waits for a place.
	turnCheck = 50 * time.Millisecond
)

// turns makes room when calls overlap, so that no plugin ever falls idle by itself. It detains one
// plugin's new calls until those in flight have ended, and the plugin can be evicted.
//
// That would only hurt a plugin with an endless stream or an open handle. So a plugin's calls are
// detained only once it has shown that its uses do end, and only for a time.
type turns map[*seat]*turn

// turn is the stay of a busy plugin in a room for which another is waiting.
type turn struct {
	// began is when the plugin's uses were marked, and length is the least time from then to a detention.
	began  time.Time
	length time.Duration
	// took is how long the marked uses took to end. It is 0 until they have.
	took time.Duration
	// detainedUntil is zero unless the plugin's calls are detained.
	detainedUntil time.Time
}

// advance detains the calls of as many busy plugins as must go, and lets all other calls through.
func (t turns) advance(excess int, busy []*seat) {
	remaining := map[*seat]bool{}
	for _, s := range busy {
		if excess > 0 && s.plugin.Load().State() == supervisor.Ready {
			remaining[s] = true
		}
	}
	for s, current := range t {
		switch {
		case !remaining[s]:
			s.admitCalls()
			delete(t, s)
		case current.detainedUntil.IsZero():
		case time.Now().Before(current.detainedUntil):
			excess--
		default:
			s.admitCalls()
			t[s] = beginTurn(s, min(2*current.length, maxTurn))
		}
	}
	for _, s := range busy {
		if remaining[s] && t[s] == nil {
			t[s] = beginTurn(s, minTurn)
		}
		if remaining[s] && t[s].isOver(s) && excess > 0 {
			t[s].detainedUntil = time.Now().Add(minDetention + 2*t[s].took)
			s.detainCalls()
			excess--
		}
	}
}

func beginTurn(s *seat, length time.Duration) *turn {
	s.plugin.Load().Activity().Mark()
	return &turn{began: time.Now(), length: length}
}

// isOver reports whether it is time to detain the plugin's calls.
func (t *turn) isOver(s *seat) bool {
	if t.took == 0 && s.plugin.Load().Activity().Marked() == 0 {
		t.took = time.Since(t.began)
	}
	return t.took > 0 && time.Since(t.began) >= t.length && t.detainedUntil.IsZero()
}

func (s *seat) detainCalls() { s.detention.Store(new(make(chan struct{}))) }

func (s *seat) admitCalls() {
	if over := s.detention.Swap(nil); over != nil {
		close(*over)
	}
}
