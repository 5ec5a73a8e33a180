package transport

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"
)

const (
	// stallAfter is about how long a write may block before the peer counts as not reading.
	stallAfter = 50 * time.Millisecond
	// maxBacklog is more than flow control lets a client send to a well-behaved peer.
	maxBacklog = 2 * connWindow
)

// stall holds new calls back while the peer is not reading its socket, so that they take no memory.
type stall struct {
	// over is nil unless there is a stall, and is closed at the stall's end.
	over atomic.Pointer[chan struct{}]
}

func (s *stall) wait(ctx context.Context) error {
	over := s.over.Load()
	if over == nil {
		return nil
	}
	select {
	case <-*over:
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// backlogConn keeps accepting writes when the peer has stopped reading. One goroutine
// in gRPC both writes and discards the requests of calls that have ended, so
// while it is blocked on a frozen peer, every request that timed out stays in memory.
type backlogConn struct {
	net.Conn
	stall *stall

	mu       sync.Mutex
	deadline time.Time
	backlog  [][]byte
	size     int
	// over is nil unless a goroutine is writing the backlog.
	over chan struct{}
	err  error
}

func (c *backlogConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.size > maxBacklog {
		over := c.over
		c.mu.Unlock()
		<-over
		c.mu.Lock()
	}
	if c.err != nil {
		return 0, c.err
	}
	written := 0
	if c.over == nil {
		now := time.Now()
		if c.deadline.Sub(now) < stallAfter/2 {
			c.deadline = now.Add(stallAfter)
			_ = c.Conn.SetWriteDeadline(c.deadline) // It fails only if the write will.
		}
		var err error
		written, err = c.Conn.Write(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		c.over = make(chan struct{})
		c.stall.over.Store(new(c.over))
		go c.writeBacklog()
	}
	c.backlog, c.size = append(c.backlog, bytes.Clone(p[written:])), c.size+len(p)-written
	return len(p), nil
}

func (c *backlogConn) writeBacklog() {
	_ = c.Conn.SetWriteDeadline(time.Time{}) // It fails only if the write will.
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.backlog) > 0 && c.err == nil {
		chunk := c.backlog[0]
		c.backlog[0], c.backlog = nil, c.backlog[1:]
		c.mu.Unlock()
		_, err := c.Conn.Write(chunk)
		c.mu.Lock()
		c.size, c.err = c.size-len(chunk), err
	}
	c.stall.over.Store(nil)
	close(c.over)
	c.backlog, c.size, c.over = nil, 0, nil
}

// Write sets its own deadlines, so a caller's write deadline is ignored. Write blocks only on a
// full backlog, and Close unblocks it.

func (c *backlogConn) SetDeadline(t time.Time) error  { return c.SetReadDeadline(t) }
func (*backlogConn) SetWriteDeadline(time.Time) error { return nil }
