package transport

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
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
	flagEndHeaders  = 4
)

// meter charges each call on a server's connection for the data that arrives for it, and for the
// replies that wait to leave.
//
// gRPC reads whatever the other side sends, up to a window for each call, whether or not the
// handler wants it yet. It does not say how much it holds, and takes small frames from no buffer
// pool, so the only full count is that of the frames themselves. Their format is HTTP/2's. What
// the meter assumes of gRPC itself is in [findStream].
type meter struct {
	net.Conn
	budget  *memory.Budget
	overrun func()

	// Only the goroutine that reads the connection uses these.
	header [frameHeaderSize]byte
	// unsent is the part of header that gRPC has yet to read, and left is the rest of the frame.
	unsent []byte
	left   int

	// opening is the stream whose headers gRPC is reading or has just read, or else 0.
	opening atomic.Uint32
	// outOfStep means that gRPC has opened a call at some other moment.
	outOfStep atomic.Bool

	// Only the goroutine that writes the connection uses written.
	written records

	// accounts holds a *memory.Account, and replies a *replies, for each open stream by its id.
	accounts, replies sync.Map
	closed            atomic.Bool
}

func newMeter(conn net.Conn, budget *memory.Budget, overrun func()) *meter {
	return &meter{Conn: conn, budget: budget, overrun: overrun, left: prefaceSize}
}

// Read never goes past the end of a frame, so that gRPC's buffer cannot hide how far gRPC has got.
func (m *meter) Read(p []byte) (int, error) {
	if len(m.unsent) == 0 && m.left == 0 {
		err := m.nextFrame()
		if err != nil {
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
	if frameFlags(m.header[:])&flagEndHeaders != 0 {
		m.opening.Store(0)
	}
	_, err := io.ReadFull(m.Conn, m.header[:])
	if err != nil {
		return err
	}
	m.unsent, m.left = m.header[:], frameLength(m.header[:])
	stream := frameStream(m.header[:])
	switch frameType(m.header[:]) {
	case frameHeaders:
		m.opening.Store(stream)
	case frameReset:
		m.closeOutbox(stream)
	case frameData:
		return m.charge(stream, m.left)
	}
	return nil
}

// charge counts a frame of data. gRPC discards the data of a stream that has no account.
func (m *meter) charge(stream uint32, size int) error {
	account, ok := m.accounts.Load(stream)
	if !ok || size == 0 {
		return nil
	}
	fits := account.(*memory.Account).Arrived(int64(size))
	if !fits {
		m.overrun()
		return m.budget.Exceeded("the data that the plugin sent")
	}
	return nil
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

// admit opens an account for a new call, or refuses the call before it has a goroutine. A refusal
// is the only safe limit: a call that waited could be the one on which all the others depend.
func admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	ctx, m, stream, err := findStream(ctx)
	if err != nil {
		return nil, err
	}
	cost := int64(memory.CallCost + len(info.FullMethodName) + MetadataSize(info.Header))
	take := m.budget.Admit
	if info.FullMethodName == wire.MethodStopping {
		take = m.budget.Take // A plugin must be able to say so, however busy it has kept its host.
	}
	fits := take(cost)
	if !fits {
		return nil, status.Error(codes.ResourceExhausted, m.budget.Exceeded("another call to the host").Error())
	}
	account := m.budget.Open(cost, m.openOutbox(stream))
	m.accounts.Store(stream, account)
	context.AfterFunc(ctx, func() {
		m.accounts.Delete(stream)
		account.Ended()
	})
	return WithAccount(ctx, account), nil
}
