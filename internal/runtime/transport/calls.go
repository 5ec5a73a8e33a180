package transport

import "sync"

// Calls counts the calls in flight, so that they can be drained. The zero value is ready.
type Calls struct {
	mu    sync.Mutex
	count int
	// idle is made when draining begins.
	idle chan struct{}
}

// Enter admits a call, which must then [Calls.Leave]. While draining it admits
// only nested calls, on which those in flight may depend; once drained, none.
func (c *Calls) Enter(nested bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle != nil && (!nested || c.count == 0) {
		return false
	}
	c.count++
	return true
}

// Leave ends a call.
func (c *Calls) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count--
	if c.count == 0 && c.idle != nil {
		close(c.idle)
	}
}

// Drain stops admitting calls, and returns a channel that is closed when none is left.
func (c *Calls) Drain() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle == nil {
		c.idle = make(chan struct{})
		if c.count == 0 {
			close(c.idle)
		}
	}
	return c.idle
}
