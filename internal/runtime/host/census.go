package host

import (
	"context"
	"maps"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/process"
)

// census knows a plugin's live processes: beside the one that takes calls, those that are starting
// and those that are finishing their calls. The zero value is ready.
type census struct {
	mu sync.Mutex
	// connected tells whether each process has got far enough for its id to be known.
	connected map[*Session]bool
}

func (c *census) set(s *Session, connected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connected == nil {
		c.connected = map[*Session]bool{}
	}
	c.connected[s] = connected
}

func (c *census) remove(s *Session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.connected, s)
}

// reached returns the processes that a call can have reached.
func (c *census) reached() (sessions []*Session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s, connected := range c.connected {
		if connected {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

// Processes returns the number of the plugin's live processes, and what they have taken together.
func (p *Plugin) Processes() (count int, total process.Usage) {
	p.live.mu.Lock()
	sessions := maps.Clone(p.live.connected)
	p.live.mu.Unlock()
	for s, connected := range sessions {
		if connected {
			usage := s.Usage()
			total.Memory += usage.Memory
			total.CPUTime += usage.CPUTime
		}
	}
	return len(sessions), total
}

// AwaitProcesses waits, within ctx, until the processes that the plugin has now have ended.
func (p *Plugin) AwaitProcesses(ctx context.Context) {
	for _, s := range p.live.reached() {
		select {
		case <-s.Ended():
		case <-ctx.Done():
		}
	}
}
