package pluginset

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

// room has a place for each plugin that may run at once.
type room struct {
	// limit is 0 if there is none.
	limit int
	// changed gets a value when it may be time to evict a plugin.
	changed chan struct{}

	mu sync.Mutex
	// holds counts the holds on each seat that has a place: its supervisor's, and those of the callers that are starting it.
	holds map[*seat]int
	queue []*waiter
}

// seat stands for one plugin in a room.
type seat struct {
	// plugin is nil until the plugin has been launched.
	plugin atomic.Pointer[host.Plugin]
	// detention is set while the plugin's new calls must wait, and is closed at the end of that. See [turns].
	detention atomic.Pointer[chan struct{}]
}

type waiter struct {
	seat     *seat
	admitted chan struct{}
}

func newRoom(limit int) *room {
	return &room{limit: limit, changed: make(chan struct{}, 1), holds: map[*seat]int{}}
}

type holdingKey struct{}

// holdingAPlace marks a context whose user keeps a plugin running, and so must not wait for another
// plugin's place. The mark ends with letGo, even if the context is kept for work in the background.
func holdingAPlace(ctx context.Context) (_ context.Context, letGo func()) {
	holding := new(atomic.Bool)
	holding.Store(true)
	return context.WithValue(ctx, holdingKey{}, holding), func() { holding.Store(false) }
}

func mustNotWait(ctx context.Context) bool {
	holding, _ := ctx.Value(holdingKey{}).(*atomic.Bool)
	return conn.IsNested(ctx) || holding != nil && holding.Load()
}

// enter waits its turn for a place, which the seat keeps at least until leave is called. It fails with
// ctx's own error, or if life ends. A call that a plugin is waiting for does not wait, since that could deadlock.
func (r *room) enter(ctx, life context.Context, s *seat) (leave func(), err error) {
	if r.limit == 0 || mustNotWait(ctx) {
		return r.enterNow(s), nil
	}
	w := &waiter{seat: s, admitted: make(chan struct{})}
	r.update(func() { r.queue = append(r.queue, w) })
	select {
	case <-w.admitted:
		return r.leaver(s), nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-life.Done():
		err = errClosed
	}
	r.update(func() {
		if i := slices.Index(r.queue, w); i >= 0 {
			r.queue = slices.Delete(r.queue, i, i+1)
		} else {
			r.drop(s)
		}
	})
	return nil, err
}

// enterNow is [room.enter], but goes past the limit if need be.
func (r *room) enterNow(s *seat) (leave func()) {
	r.update(func() { r.holds[s]++ })
	return r.leaver(s)
}

func (r *room) leaver(s *seat) func() { return func() { r.update(func() { r.drop(s) }) } }

func (r *room) drop(s *seat) {
	r.holds[s]--
	if r.holds[s] == 0 {
		delete(r.holds, s)
	}
}

// update makes a change, and then admits the waiters that there is a place for.
func (r *room) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.queue = slices.DeleteFunc(r.queue, func(w *waiter) bool {
		if r.holds[w.seat] == 0 && len(r.holds) >= r.limit {
			return false
		}
		r.holds[w.seat]++
		close(w.admitted)
		return true
	})
	r.notify()
}

func (r *room) notify() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// seats reports whether a seat has a place, or could have one at once.
func (r *room) seats(s *seat) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.limit == 0 || r.holds[s] > 0 || len(r.holds) < r.limit
}

// keepWithinLimit evicts plugins for those that wait, and after a plugin has gone past the limit,
// until ctx ends.
func (r *room) keepWithinLimit(ctx context.Context) {
	turns := turns{}
	defer turns.advance(0, nil)
	var check <-chan time.Time
	for {
		select {
		case <-r.changed:
		case <-check:
		case <-ctx.Done():
			return
		}
		turns.advance(r.evict())
		check = nil
		if len(turns) > 0 {
			check = time.After(turnCheck)
		}
	}
}

// evict stops the least recently used of the plugins that must go. It returns how many more must go,
// and the plugins that it has left running.
func (r *room) evict() (excess int, staying []*seat) {
	excess, candidates := r.survey()
	// A plugin that can go in a moment is waited for, or one that was used later would go in its place.
	due := 0
	for _, s := range candidates {
		result := supervisor.EvictionRefused
		if excess > due {
			result = s.plugin.Load().Supervisor().Evict(r.changed)
		}
		if result == supervisor.EvictionBegun {
			excess--
			continue
		}
		if result == supervisor.EvictionDue {
			due++
		}
		staying = append(staying, s)
	}
	return excess, staying
}

// survey returns how many plugins must go, beside those that are going. It also returns the plugins
// that could go, least recently used first.
func (r *room) survey() (excess int, candidates []*seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := map[*seat]bool{}
	for _, w := range r.queue {
		waiting[w.seat] = true
	}
	excess = len(r.holds) + len(waiting) - r.limit
	if excess <= 0 {
		return 0, nil
	}
	lastUse := map[*seat]time.Time{}
	for s, holds := range r.holds {
		switch plugin := s.plugin.Load(); {
		case plugin == nil:
		case plugin.Supervisor().Status().Resting || plugin.State() == supervisor.Idle && holds == 1:
			excess--
		case holds == 1:
			candidates = append(candidates, s)
			lastUse[s] = plugin.Activity().Counts().LastUse
		}
	}
	slices.SortFunc(candidates, func(a, b *seat) int { return lastUse[a].Compare(lastUse[b]) })
	return excess, candidates
}
