package hashicorp

import (
	"bufio"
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
	// frame joins a header to its body. That saves a system call and a TLS record in each call.
	frame *bufio.Writer
}

func newSocket(conn net.Conn, lost func()) *socket {
	return &socket{conn: conn, lost: lost, frame: bufio.NewWriter(conn)}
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
	isHeader := s.frame.Buffered() == 0 && announcesBody(p)
	_, err := s.frame.Write(p)
	if err == nil && !isHeader {
		err = s.frame.Flush()
	}
	if err != nil {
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
