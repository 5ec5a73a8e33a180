package transport

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// The parts of HTTP/2 that the meter reads.
const (
	prefaceSize     = 24
	frameHeaderSize = 9
	frameData       = 0
	frameHeaders    = 1
	frameReset      = 3
	flagEndStream   = 1
	// fieldCost is what HTTP/2 reckons a header field to cost beside its text.
	fieldCost = 32
)

// meter charges each call on a server's connection for the data that arrives for it, and for the replies that wait to leave.
//
// gRPC reads whatever the other side sends, up to a window for each call, whether
// or not the handler wants it yet. It does not say how much it holds, and takes
// small frames from no buffer pool, so the only full count is that of the frames themselves.
type meter struct {
	net.Conn
	budget  *memory.Budget
	overrun func()

	// Only the goroutine that reads the connection uses these.
	header [frameHeaderSize]byte
	// unsent is the part of header that gRPC has yet to read, and left is the rest of the frame.
	unsent []byte
	left   int
	// opening is the stream of the last HEADERS frame.
	opening uint32

	// Only the goroutine that writes the connection uses written.
	written records

	// accounts holds a *memory.Account, and replies a *replies, for each open stream by its id.
	accounts, replies sync.Map
	closed            atomic.Bool
}

func newMeter(conn net.Conn, budget *memory.Budget, overrun func()) *meter {
	return &meter{Conn: conn, budget: budget, overrun: overrun, left: prefaceSize}
}

// Read never goes past the end of a frame. gRPC therefore deals with a HEADERS
// frame, and calls [admit], before the meter has seen the next frame.
func (m *meter) Read(p []byte) (int, error) {
	if len(m.unsent) == 0 && m.left == 0 {
		if err := m.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(m.unsent) > 0 {
		n := copy(p, m.unsent)
		m.unsent = m.unsent[n:]
		return n, nil
	}
	n, err := m.Conn.Read(p[:min(len(p), m.left)])
	m.left -= n
	return n, err
}

func (m *meter) nextFrame() error {
	if _, err := io.ReadFull(m.Conn, m.header[:]); err != nil {
		return err
	}
	m.unsent, m.left = m.header[:], frameLength(m.header[:])
	switch stream := frameStream(m.header[:]); m.header[3] {
	case frameHeaders:
		m.opening = stream
	case frameReset:
		m.closeOutbox(stream)
	case frameData:
		if account, ok := m.accounts.Load(stream); ok && m.left > 0 && !account.(*memory.Account).Arrived(int64(m.left)) {
			m.overrun()
			return m.budget.Exceeded("the data that the plugin sent")
		}
	}
	return nil
}

// LocalAddr is how [admit] finds the meter, since gRPC shows a call nothing else of its connection.
func (m *meter) LocalAddr() net.Addr { return meterAddr{m.Conn.LocalAddr(), m} }

type meterAddr struct {
	net.Addr
	meter *meter
}

type accountKey struct{}

// AccountOf returns the account of the call being served, or nil if its server has no budget.
func AccountOf(ctx context.Context) *memory.Account {
	account, _ := ctx.Value(accountKey{}).(*memory.Account)
	return account
}

// WithAccount returns a context for a call that came by another carrier than gRPC.
func WithAccount(ctx context.Context, account *memory.Account) context.Context {
	return context.WithValue(ctx, accountKey{}, account)
}

// admit opens an account for a new call, or refuses the call before it has a goroutine.
// A refusal is the only safe limit: a call that waited for a place could be the one on which all the others depend.
func admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	caller, _ := peer.FromContext(ctx)
	addr := caller.LocalAddr.(meterAddr)
	m, stream, cost := addr.meter, addr.meter.opening, int64(memory.CallCost+len(info.FullMethodName))
	for key, values := range info.Header {
		for _, value := range values {
			cost += int64(len(key) + len(value) + fieldCost)
		}
	}
	// A plugin must be able to say that it is stopping, however busy it has kept its host.
	if !m.budget.Admit(cost) && (info.FullMethodName != wire.MethodStopping || !m.budget.Take(cost)) {
		return nil, status.Error(codes.ResourceExhausted, m.budget.Exceeded("another call to the host").Error())
	}
	account := m.budget.Open(cost, m.openOutbox(stream))
	m.accounts.Store(stream, account)
	context.AfterFunc(ctx, func() {
		m.accounts.Delete(stream)
		account.Ended()
	})
	ctx = peer.NewContext(ctx, &peer.Peer{Addr: caller.Addr, LocalAddr: addr.Addr, AuthInfo: caller.AuthInfo})
	return WithAccount(ctx, account), nil
}
