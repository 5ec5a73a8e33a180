package hashicorp

import (
	"io"
	"net"
	"sync/atomic"
)

// socket is the connection below yamux, which would print each failure on the host's stderr. A failure
// goes to the supervisor instead, and yamux sees only the end of the input.
type socket struct {
	conn net.Conn
	lost func()
	err  atomic.Pointer[error]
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
	if _, err := s.conn.Write(p); err != nil {
		s.fail(err)
	}
	return len(p), nil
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
