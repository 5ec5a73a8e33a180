package lane

import (
	"sync/atomic"

	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// maxOpening bounds a plugin's lanes that are still in their handshake, whose buffers no budget
// counts. A pool opens one at a time.
const maxOpening = 4

// Holdings counts the listeners, sockets and regions that one side holds in order to answer the
// other, across all of its offers. A handler is not among them, since it can outlast its lane.
type Holdings struct {
	all            transport.Calls
	lanes, opening atomic.Int32
}

// Drain refuses further listeners and lanes, and returns a channel that is closed when none is
// left.
func (h *Holdings) Drain() <-chan struct{} { return h.all.Drain() }

// addLane counts a new lane as opening. It reports false, and counts nothing, to refuse the lane.
func (h *Holdings) addLane(bounded bool) bool {
	lanes := h.lanes.Add(1)
	opening := h.opening.Add(1)
	admitted := !bounded || lanes <= MaxLanes && opening <= maxOpening
	if admitted {
		admitted = h.all.Enter(false)
	}
	if admitted {
		return true
	}
	h.lanes.Add(-1)
	h.opening.Add(-1)
	return false
}

// endOpening follows each successful addLane, whether or not the handshake has succeeded.
func (h *Holdings) endOpening() { h.opening.Add(-1) }

func (h *Holdings) removeLane() {
	h.lanes.Add(-1)
	h.all.Leave()
}
