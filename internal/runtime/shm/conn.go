package shm

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// smallWrite is the most that a slot can hold while it keeps only one page in use.
	smallWrite = 4 << 10
	// trimDelay is how long the pages of a large message are kept for the next one.
	trimDelay = 250 * time.Millisecond
)

// ErrCorrupt means that the other side has written counts that cannot be true.
var ErrCorrupt = errors.New("the other side has corrupted the shared memory")

// Conn is one side of a region. As on a lane, a Read and a Write must not overlap. The other
// methods may be called at any time.
type Conn struct {
	bell        *bell
	own, others half
	// interrupted has a bit for each [need] that is no longer waited for.
	interrupted atomic.Uint32
	// call is the context of the call that this side is making, or nil.
	call context.Context
	pace pace
	// unmap is called by the first Close.
	unmap func()

	// Close takes both locks to set closed, so the region is never unmapped while it is in use.
	reading, writing sync.Mutex
	closed           bool

	consumed uint32
	// unread is the rest of the slot that is being read.
	unread []byte
	// late counts the slots that were begun after an interruption.
	late int
	// midMessage means that the last slot that was read was full, so that another is likely to be
	// on its way.
	midMessage bool

	// published counts the slots that this side has filled, and freed those of them that the other
	// side was last seen to have emptied.
	published, freed uint32
	// trim is nil unless large writes have put pages into use. lately means that one came after the
	// timer was set.
	trim   *time.Timer
	lately bool
}

// Read copies out what the other side has written. It returns data that has arrived even after that
// side has gone.
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if len(c.unread) == 0 {
		err := c.await(needData, c.midMessage)
		if err != nil {
			return 0, err
		}
		c.pace.arrived()
		// What had arrived before an interruption is still read, but the other side must not
		// prolong that for ever.
		if c.isInterrupted(needData) {
			c.late++
			if c.late > slots {
				return 0, os.ErrDeadlineExceeded
			}
		}
	}
	n := copy(p, c.unread)
	err := c.distrust(false)
	if err != nil {
		return 0, err // The copy may have zeros in place of what was sent.
	}
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.consumed++
		c.own.consumed.Store(c.consumed)
		_ = c.wake(needRoom) // If the other side has gone, the next wait reports that.
	}
	return n, nil
}

// Write returns once all of p is in the region.
func (c *Conn) Write(p []byte) (written int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if len(p) > smallWrite {
		c.trimLater()
	}
	for written < len(p) {
		err := c.await(needRoom, true)
		if err != nil {
			return written, err
		}
		n := copy(c.own.slot(c.published), p[written:])
		c.own.labels[c.published%slots].Store(uint64(c.published+1)<<32 | uint64(n))
		c.published++
		// A side that has woken for another reason may have read the slot, answered and gone, all
		// before it is rung.
		err = c.wake(needData)
		if err != nil && c.others.consumed.Load() != c.published {
			return written, err
		}
		written += n
	}
	return written, nil
}

// has reports whether a need is met. If that is a need for data, the slot is then the one being
// read.
func (c *Conn) has(n need) (bool, error) {
	if n == needRoom {
		if c.published-c.freed == slots {
			c.freed = c.others.consumed.Load()
		}
		return c.published-c.freed < slots, c.distrust(c.published-c.freed > slots)
	}
	label := c.others.labels[c.consumed%slots].Load()
	count, length := uint32(label>>32), uint32(label)
	if count != c.consumed+1 {
		// The label may still be that of the last time round.
		return false, c.distrust(label != 0 && count != c.consumed+1-slots)
	}
	err := c.distrust(length == 0 || length > slotSize)
	if err != nil {
		return false, err
	}
	c.unread, c.midMessage = c.others.slot(c.consumed)[:length], length == slotSize
	return true, nil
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

// await returns when a need is met. With soon, the other side is known to be copying, so the wait
// will be short.
func (c *Conn) await(n need, soon bool) error {
	met, err := c.has(n)
	settled := func() bool {
		met, err = c.has(n)
		return met || err != nil
	}
	if !met && err == nil && !c.isInterrupted(n) {
		c.pace.linger(soon, tempo(c.others.tempo.Load()), settled)
	}
	if met || err != nil {
		return err
	}
	return c.sleep(n)
}

// sleep waits on the socket until a need is met.
func (c *Conn) sleep(n need) error {
	c.pace.sleep()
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
	// A wait that fails leaves the word set. The other side's next write then rings, and so finds
	// out if the socket is closed.
	var gone error
	for {
		// The other side changes its label or its count and then reads this word, so at least one
		// side sees the other's change.
		c.own.sleeping.Store(uint32(n))
		met, err := c.has(n)
		switch {
		case met || err != nil:
			c.own.sleeping.Store(0)
			return err
		case gone != nil:
			return gone
		case c.isInterrupted(n):
			return os.ErrDeadlineExceeded
		}
		gone = c.bell.wait()
	}
}

// wake rings the other side if it sleeps for a need.
func (c *Conn) wake(n need) error {
	if c.others.sleeping.Load() != uint32(n) {
		return nil
	}
	cleared := c.others.sleeping.CompareAndSwap(uint32(n), 0)
	if !cleared {
		return nil
	}
	c.pace.rang = true
	return c.bell.ring()
}

// BeginCall is for the side that makes calls, before each request. It decides how both sides will
// wait. Until [Conn.EndCall], the end of ctx is an interruption.
func (c *Conn) BeginCall(ctx context.Context) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.call = ctx
	chosen := uint32(c.pace.beginCall())
	if !c.closed && c.own.tempo.Load() != chosen {
		c.own.tempo.Store(chosen)
	}
}

// EndCall reports whether the region can take another call.
func (c *Conn) EndCall() bool {
	c.call = nil
	c.pace.endCall()
	return c.interrupted.Load() == 0
}

func (c *Conn) isInterrupted(n need) bool {
	if c.call != nil && c.call.Err() != nil {
		c.interrupted.Or(uint32(needData | needRoom))
	}
	return c.interrupted.Load()&uint32(n) != 0
}

// Interrupt makes every Read and Write fail where it would have waited.
func (c *Conn) Interrupt() { c.interrupt(needData | needRoom) }

// InterruptReads is [Conn.Interrupt] for reads alone, so that a last response can still be written.
func (c *Conn) InterruptReads() { c.interrupt(needData) }

func (c *Conn) interrupt(needs need) {
	c.interrupted.Or(uint32(needs))
	c.bell.nudge()
}

// trimLater must be called with the lock for writing.
func (c *Conn) trimLater() {
	c.lately = c.trim != nil
	if !c.lately {
		c.trim = time.AfterFunc(trimDelay, c.trimNow)
	}
}

// trimNow gives this side's pages back to the system, unless they are still needed.
func (c *Conn) trimNow() {
	c.writing.Lock()
	defer c.writing.Unlock()
	switch {
	case c.closed:
	case c.lately || c.others.consumed.Load() != c.published:
		c.lately = false
		c.trim.Reset(trimDelay)
	default:
		c.trim = nil
		discardPages(c.own.data)
	}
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
	c.own.sleeping.Store(uint32(needData)) // As after a failed wait.
	c.unmap()
	return err
}
