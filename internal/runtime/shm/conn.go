package shm

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
)

// ErrCorrupt means that the other side has written counts that cannot be true.
var ErrCorrupt = errors.New("the other side has corrupted the shared memory")

// Conn is one side of a region. One goroutine may read while another writes.
type Conn struct {
	bell        *bell
	own, others half
	// interrupted has a bit for each [need] that is no longer waited for.
	interrupted atomic.Uint32
	// rang means that the other side has been woken since this side last waited.
	rang atomic.Bool
	// call is the context of the call that this side is making, or nil.
	call context.Context
	// unmap is called by the first Close.
	unmap func()

	// Close takes both locks to set closed, so the region is never unmapped while it is in use.
	reading, writing sync.Mutex
	closed           bool
	reader
	writer
}

func newConn(bell *bell, own, others half, unmap func()) *Conn {
	return &Conn{bell: bell, own: own, others: others, unmap: unmap}
}

// BeginCall is for the side that makes calls, before each call. It decides how both sides will
// wait. Until [Conn.EndCall], the end of ctx is an interruption.
func (c *Conn) BeginCall(ctx context.Context) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.call = ctx
	chosen := uint32(c.readPace.beginCall())
	if !c.closed && c.own.tempo.Load() != chosen {
		c.own.tempo.Store(chosen)
	}
}

// EndCall reports whether the region can take another call. Nobody may be reading or writing.
func (c *Conn) EndCall() bool {
	c.call = nil
	c.readPace.endCall()
	return c.interrupted.Load() == 0
}

// tempo returns what the side that makes calls has chosen, whichever side that is. With soon, the
// other side is known to be copying, so the wait will be short.
func (c *Conn) tempo(soon bool) tempo {
	chosen := tempo(max(c.own.tempo.Load(), c.others.tempo.Load()))
	if soon {
		return max(chosen, eager)
	}
	return chosen
}

// has reports whether a need is met.
func (c *Conn) has(n need) (bool, error) {
	if n == needRoom {
		return c.hasRoom(1)
	}
	return c.hasData()
}

// distrust returns an error if what has just been read from the region is impossible, or if the
// region was being freed.
func (c *Conn) distrust(impossible bool) error {
	switch {
	case c.others.open.Load() == 0:
		return io.EOF
	case impossible:
		return ErrCorrupt
	}
	return nil
}

// await returns when a need is met, which at first it is not.
func (c *Conn) await(n need, pace *pace, tempo tempo) (err error) {
	met := false
	settled := func() bool {
		met, err = c.has(n)
		return met || err != nil
	}
	if !c.isInterrupted(n) {
		rang := c.rang.Load() && c.rang.Swap(false)
		pace.linger(tempo, rang, settled)
	}
	if met || err != nil {
		return err
	}
	pace.sleep()
	return c.sleep(n)
}

// sleep waits on the socket until a need is met.
func (c *Conn) sleep(n need) error {
	// Watching a context costs a good part of a quick call, so it waits until here.
	if c.call != nil && c.call.Done() != nil {
		stop := context.AfterFunc(c.call, c.Interrupt)
		defer func() {
			stopped := stop()
			if !stopped {
				c.Interrupt() // The other goroutine may not have got to it yet.
			}
		}()
	}
	// A wait that fails leaves the bit set. The other side's next write then rings, and so finds
	// out if the socket is closed.
	var gone error
	for {
		// The other side changes its label or its count and then reads this word, so at least one
		// side sees the other's change.
		c.own.sleeping.Or(uint32(n))
		met, err := c.has(n)
		switch {
		case met || err != nil:
			c.own.sleeping.And(^uint32(n))
			return err
		case gone != nil:
			return gone
		case c.isInterrupted(n):
			return os.ErrDeadlineExceeded
		}
		gone = c.bell.wait(n)
	}
}

// wake rings the other side if it sleeps for a need. The caller announces its change with Swap and not
// with Store: under the race detector a Store to mapped memory has no barrier, so the load here could
// come before it, and both sides would sleep.
func (c *Conn) wake(n need) error {
	if c.others.sleeping.Load()&uint32(n) == 0 {
		return nil
	}
	before := c.others.sleeping.And(^uint32(n))
	if before&uint32(n) == 0 {
		return nil
	}
	c.rang.Store(true)
	return c.bell.ring()
}

func (c *Conn) isInterrupted(n need) bool {
	if c.call != nil && c.call.Err() != nil {
		c.interrupted.Or(uint32(needData | needRoom))
	}
	return c.interrupted.Load()&uint32(n) != 0
}

// Interrupt makes every read and write fail where it would have waited.
func (c *Conn) Interrupt() { c.interrupt(needData | needRoom) }

// InterruptReads is [Conn.Interrupt] for reads alone, so that a last response can still be written.
func (c *Conn) InterruptReads() { c.interrupt(needData) }

func (c *Conn) interrupt(needs need) {
	c.interrupted.Or(uint32(needs))
	c.bell.nudge()
}

// Close closes the socket, and unmaps the region.
func (c *Conn) Close() error {
	c.Interrupt()
	err := c.bell.socket.Close()
	c.reading.Lock()
	defer c.reading.Unlock()
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed {
		return err
	}
	c.closed = true
	if c.trim != nil {
		c.trim.Stop()
	}
	c.own.sleeping.Or(uint32(needData)) // As after a failed wait.
	c.unmap()
	return err
}
