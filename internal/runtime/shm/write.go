package shm

import (
	"net"
	"time"
)

const (
	// smallWrite is the most that a slot can hold while it keeps only one page in use.
	smallWrite = 4 << 10
	// trimDelay is how long the pages of a large message are kept for the next one.
	trimDelay = 250 * time.Millisecond
)

// writer is the part of a [Conn] that the lock for writing guards.
type writer struct {
	writePace pace
	// published counts the slots that this side has sealed, and freed those of them that the other
	// side was last seen to have emptied. filled is the length of the next slot so far.
	published, freed, filled uint32
	// trim is nil unless large writes have put pages into use. lately means that one came after the
	// timer was set.
	trim   *time.Timer
	lately bool
}

// Write returns once all of p is in the region. The next write begins a new slot, so that small
// calls keep only a few pages in use.
func (c *Conn) Write(p []byte) (int, error) { return c.write(p, true) }

// Append is [Conn.Write] for one of many writes that follow each other, and so share a slot.
func (c *Conn) Append(p []byte) (int, error) { return c.write(p, false) }

// Takes reports whether appending so many bytes would not wait.
func (c *Conn) Takes(size int) bool {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed {
		return true
	}
	met, err := c.hasRoom(size)
	return met || err != nil
}

func (c *Conn) write(p []byte, seal bool) (written int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if int(c.filled)+len(p) > smallWrite {
		c.trimLater()
	}
	for written < len(p) {
		met, err := c.hasRoom(1)
		if !met && err == nil {
			err = c.await(needRoom, &c.writePace, c.tempo(true))
		}
		if err != nil {
			return written, err
		}
		n := copy(c.own.slot(c.published)[c.filled:], p[written:])
		c.filled += uint32(n)
		err = c.publish(seal || c.filled == slotSize)
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// publish labels the slot that is being filled.
func (c *Conn) publish(seal bool) error {
	label := &c.own.labels[c.published%slots]
	value := uint64(c.published+1)<<32 | uint64(c.filled)
	if seal {
		value |= sealed
		c.published++
		c.filled = 0
	}
	label.Swap(value) // See wake.
	err := c.wake(needData)
	// A side that has woken for another reason may have read the slot, answered and gone, all before
	// it is rung.
	if err != nil && seal && c.others.consumed.Load() == c.published {
		return nil
	}
	return err
}

func (c *Conn) hasRoom(size int) (bool, error) {
	room := func() int { return (slots-int(c.published-c.freed))*slotSize - int(c.filled) }
	if room() < size {
		c.freed = c.others.consumed.Load()
	}
	err := c.distrust(c.published-c.freed > slots)
	return err == nil && room() >= size, err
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
	if c.closed {
		return
	}
	if c.filled > 0 && !c.lately {
		_ = c.publish(true) // If the other side has gone, the next write reports that.
	}
	if c.lately || c.others.consumed.Load() != c.published {
		c.lately = false
		c.trim.Reset(trimDelay)
		return
	}
	c.trim = nil
	discardPages(c.own.data)
}
