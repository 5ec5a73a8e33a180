package shm

import (
	"net"
	"os"
)

// reader is the part of a [Conn] that the lock for reading guards.
type reader struct {
	readPace pace

	// consumed counts the slots that have been emptied. Of the next slot, unread has yet to be
	// copied, and ends at seen.
	consumed, seen uint32
	unread         []byte
	// last means that the slot ends with unread.
	last bool
	// midMessage means that the last slot was full, so that another is likely to be on its way.
	midMessage bool
	// late counts the parts that were begun after an interruption.
	late int
}

// Expect says how the next messages will come. It must not overlap a read.
func (c *Conn) Expect(pattern Pattern) { c.readPace.pattern = pattern }

// Read copies out what the other side has written. It returns data that has arrived even after that
// side has gone.
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	if len(c.unread) == 0 {
		err := c.awaitData()
		if err != nil {
			return 0, err
		}
		c.readPace.arrived()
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
	if len(c.unread) == 0 && c.last {
		c.consume()
	}
	return n, nil
}

func (c *Conn) awaitData() error {
	met, err := c.hasData()
	if met || err != nil {
		return err
	}
	pace := &c.readPace
	if pace.pattern == Single || c.midMessage {
		return c.await(needData, pace, c.tempo(c.midMessage))
	}
	began := clock()
	err = c.await(needData, pace, pace.choose(began, pace.lastWait))
	pace.lastWait = clock() - began
	return err
}

// hasData reports whether more has been written, and if so sets unread.
func (c *Conn) hasData() (bool, error) {
	label := c.others.labels[c.consumed%slots].Load()
	count, length, last := uint32(label>>32), uint32(label)&^sealed, label&sealed != 0
	if count != c.consumed+1 {
		// The label may still be that of the last time round.
		return false, c.distrust(label != 0 && count != c.consumed+1-slots)
	}
	err := c.distrust(length == 0 || length < c.seen || length > slotSize)
	switch {
	case err != nil:
		return false, err
	case length > c.seen:
		c.unread = c.others.slot(c.consumed)[c.seen:length]
		c.seen, c.last, c.midMessage = length, last, length == slotSize
		return true, nil
	case last:
		c.consume()
		return c.hasData() // The next slot has data, or nothing, so this recurs only once.
	}
	return false, nil
}

// consume gives the slot that has been read back to the other side.
func (c *Conn) consume() {
	c.consumed++
	c.seen = 0
	c.own.consumed.Swap(c.consumed) // See wake.
	_ = c.wake(needRoom)            // If the other side has gone, the next wait reports that.
}
