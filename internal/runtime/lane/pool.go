package lane

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// MaxLanes bounds the connections of one pool.
	MaxLanes = 16
	// openAfter is how many calls must find no lane before another is opened.
	// A plugin that is called a few times never pays for one.
	openAfter = 16
)

// Pool is the host's end.
type Pool struct {
	ctx    context.Context
	cancel context.CancelFunc
	conn   grpc.ClientConnInterface
	config transport.Config
	lost   func()
	opener sync.WaitGroup

	// The opener sets these before the first lane exists.
	control grpc.ClientStream
	offer   *wire.LaneOffer
	// sending serializes messages on control.
	sending sync.Mutex

	mu       sync.Mutex
	idle     []*lane
	count    int
	misses   int
	failures int
	opening  bool
	carried  uint64
}

type lane struct {
	id     uint64
	raw    net.Conn
	frames *framer
	// unwatch stops the pool's end from closing raw.
	unwatch func() bool
}

// NewPool returns a pool with no lanes yet. It calls lost when a lane breaks.
func NewPool(conn grpc.ClientConnInterface, config transport.Config, lost func()) *Pool {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pool{ctx: ctx, cancel: cancel, conn: conn, config: config, lost: lost}
}

// Close closes every lane, which fails the calls on them.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, l := range idle {
		l.close()
	}
	p.opener.Wait()
}

// Stats returns how many lanes are idle, and how many calls lanes have taken.
func (p *Pool) Stats() (idle int, carried uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle), p.carried
}

// take returns an idle lane, or nil. It never waits.
func (p *Pool) take() *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		l := p.idle[last]
		p.idle = p.idle[:last]
		p.carried++
		return l
	}
	p.misses++
	if p.misses >= openAfter<<min(p.failures, 20) && p.count < MaxLanes && !p.opening && p.ctx.Err() == nil {
		p.opening = true
		p.opener.Go(p.grow)
	}
	return nil
}

func (p *Pool) put(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
}

func (p *Pool) discard(l *lane) {
	l.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count--
}

func (l *lane) close() {
	l.unwatch()
	_ = l.raw.Close() // Not through TLS, whose goodbye could block on a frozen peer.
}

func (p *Pool) grow() {
	l, err := p.open()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opening, p.misses = false, 0
	if err != nil {
		p.failures++ // gRPC carries the calls, so only try less often.
		return
	}
	p.count++
	p.idle = append(p.idle, l)
}

func (p *Pool) open() (*lane, error) {
	if p.control == nil {
		control, err := p.conn.NewStream(p.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.MethodLanes)
		if err != nil {
			return nil, err
		}
		offer := new(wire.LaneOffer)
		if err := control.RecvMsg(offer); err != nil {
			return nil, err
		}
		p.control, p.offer = control, offer
	}
	raw, err := p.config.Connect(p.ctx, p.offer.GetAddress().GetNetwork(), p.offer.GetAddress().GetAddress())
	if err != nil {
		return nil, err
	}
	l := &lane{raw: raw, unwatch: context.AfterFunc(p.ctx, func() { _ = raw.Close() })}
	conn := p.config.SecureClient(raw)
	var greeting [greetingSize]byte
	_ = raw.SetDeadline(time.Now().Add(connectTimeout)) // Fails only if the read will.
	if _, err = io.ReadFull(conn, greeting[:]); err == nil && greeting[0] != Version {
		err = errors.New("unknown lane version")
	}
	if err = errors.Join(err, raw.SetDeadline(time.Time{})); err != nil {
		l.close()
		return nil, err
	}
	l.id, l.frames = binary.BigEndian.Uint64(greeting[1:]), newFramer(conn, p.config)
	return l, nil
}
