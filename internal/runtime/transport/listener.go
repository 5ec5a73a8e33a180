package transport

import (
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

// handshakeTimeout bounds a handshake that has begun.
const handshakeTimeout = 10 * time.Second

// ForCallbacks prepares a listener for a server from [Config.NewServer] that is not a plugin's main
// one. It bounds the connections, and closes them when it is closed, since gRPC's Stop waits for
// any that is in its handshake.
func ForCallbacks(listener net.Listener) net.Listener {
	limited := netutil.LimitListener(listener, MaxCallbackConns)
	return &callbackListener{Listener: limited, open: map[*callbackConn]bool{}}
}

type callbackListener struct {
	net.Listener
	mu sync.Mutex
	// open is nil once the listener is closed.
	open map[*callbackConn]bool
}

func (l *callbackListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		_ = raw.Close() // Nothing was sent.
		return nil, net.ErrClosed
	}
	conn := &callbackConn{Conn: raw, listener: l}
	l.open[conn] = true
	return conn, nil
}

func (l *callbackListener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		_ = conn.Conn.Close() // The calls on the connection report its end.
	}
	l.open = nil
	return l.Listener.Close()
}

type callbackConn struct {
	net.Conn
	listener *callbackListener
	// first holds the connection's first byte, between awaitUse and the next Read.
	first []byte
}

// awaitUse lets a connection on a private socket lie unused for any length of time. A plugin
// connects at once, in case the socket's file is later removed, but pays for a handshake only at
// its first call.
func (c *callbackConn) awaitUse() error {
	if c.LocalAddr().Network() != "unix" {
		return nil
	}
	c.first = make([]byte, 1)
	_ = c.SetDeadline(time.Time{}) // It fails only if the read will.
	_, err := io.ReadFull(c.Conn, c.first)
	if err != nil {
		return err
	}
	return c.SetDeadline(time.Now().Add(handshakeTimeout))
}

func (c *callbackConn) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

func (c *callbackConn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.open, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
