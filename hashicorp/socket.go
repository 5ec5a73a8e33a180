package hashicorp

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

// crowd is the number of calls in flight from which another request is likely to follow at once.
const crowd = 8

// socket is the connection below yamux, which would print each failure on the host's stderr. A failure
// goes to the supervisor instead, and yamux sees only the end of the input.
type socket struct {
	conn net.Conn
	lost func()
	err  atomic.Pointer[error]
	// calls counts those in flight.
	calls atomic.Int64

	mu sync.Mutex
	// frames joins a header to its body, and a crowd's requests to each other. Each join saves a
	// system call and a TLS record.
	frames *bufio.Writer
	// inFrame means that a header waits for its body, and flushing that a goroutine is about to
	// flush.
	inFrame, flushing bool
}

func newSocket(conn net.Conn, lost func()) *socket {
	return &socket{conn: conn, lost: lost, frames: bufio.NewWriter(conn)}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	if err != nil {
		s.fail(err)
		return n, io.EOF
	}
	return n, nil
}

// Write leaves it to Read to end the session, since the plugin's last output may still be unread.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFrame = !s.inFrame && announcesBody(p)
	_, _ = s.frames.Write(p) // The flush returns any error.
	switch {
	case s.inFrame || s.flushing:
	case s.calls.Load() >= crowd:
		s.flushing = true
		go s.flushSoon()
	default:
		s.flush()
	}
	return len(p), nil
}

// flushSoon first gives the other callers a turn.
func (s *socket) flushSoon() {
	runtime.Gosched()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flushing = false
	s.flush()
}

// flush needs the lock.
func (s *socket) flush() {
	if err := s.frames.Flush(); err != nil {
		s.fail(err)
	}
}

func (s *socket) Close() error {
	s.lost()
	return s.conn.Close()
}

func (s *socket) fail(err error) {
	s.err.CompareAndSwap(nil, &err)
	s.lost()
}

// failure returns the first error, or nil.
func (s *socket) failure() error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}
