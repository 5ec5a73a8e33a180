package shm

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// bell is the socket on which each side wakes the other. Its bytes mean nothing, so a ring wakes
// both the reader and the writer.
type bell struct {
	socket *net.UnixConn
	raw    syscall.RawConn

	// ringing guards sendErr, in which send stores its result. The function is made once, so that
	// ringing allocates nothing.
	ringing sync.Mutex
	send    func(fd uintptr)
	sendErr error

	// listening is held by the sleeper that reads the socket, and that passes on what it has heard.
	listening chan struct{}
	heard     [needRoom + 1]chan struct{}
	received  [16]byte
}

func newBell(socket *net.UnixConn) (*bell, error) {
	raw, err := socket.SyscallConn()
	b := &bell{socket: socket, raw: raw, listening: make(chan struct{}, 1)}
	b.heard[needData], b.heard[needRoom] = make(chan struct{}, 1), make(chan struct{}, 1)
	b.send = func(fd uintptr) { b.sendErr = sendByte(fd) }
	return b, err
}

// ring never blocks. It fails if the other side has closed the socket.
func (b *bell) ring() error {
	b.ringing.Lock()
	defer b.ringing.Unlock()
	err := b.raw.Control(b.send)
	if err != nil {
		return err
	}
	return b.sendErr
}

// wait returns nil after a ring or a nudge, and an error if the socket has ended.
func (b *bell) wait(n need) error {
	select {
	case <-b.heard[n]:
		return nil
	case b.listening <- struct{}{}:
	}
	defer func() { <-b.listening }()
	select {
	case <-b.heard[n]:
		return nil
	default:
	}
	_, err := b.socket.Read(b.received[:])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = b.socket.SetReadDeadline(time.Time{})
	}
	select {
	case b.heard[needData+needRoom-n] <- struct{}{}:
	default:
	}
	return err
}

// nudge ends this side's own waits, or else its next one.
func (b *bell) nudge() {
	_ = b.socket.SetReadDeadline(time.Unix(1, 0)) // It fails only if the socket is closed, which ends a wait too.
}
