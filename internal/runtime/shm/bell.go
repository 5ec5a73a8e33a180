package shm

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// bell is the socket on which each side wakes the other. Its bytes mean nothing.
type bell struct {
	socket *net.UnixConn
	raw    syscall.RawConn
	// send stores its result in sendErr. It is made once, so that ringing allocates nothing.
	send     func(fd uintptr)
	sendErr  error
	received [16]byte
}

func newBell(socket *net.UnixConn) (*bell, error) {
	raw, err := socket.SyscallConn()
	b := &bell{socket: socket, raw: raw}
	b.send = func(fd uintptr) { b.sendErr = sendByte(fd) }
	return b, err
}

// ring never blocks. It fails if the other side has closed the socket.
func (b *bell) ring() error {
	err := b.raw.Control(b.send)
	if err != nil {
		return err
	}
	return b.sendErr
}

// wait returns nil after a ring or a nudge, and an error if the socket has ended.
func (b *bell) wait() error {
	_, err := b.socket.Read(b.received[:])
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return b.socket.SetReadDeadline(time.Time{})
	}
	return err
}

// nudge ends this side's own wait, or else its next one.
func (b *bell) nudge() {
	_ = b.socket.SetReadDeadline(time.Unix(1, 0)) // It fails only if the socket is closed, which ends a wait too.
}
