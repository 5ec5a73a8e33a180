package lane

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// errFewDescriptors keeps lanes, which only save time and stay open, from taking descriptors that the program needs.
var errFewDescriptors = errors.New("the process has too few descriptors left for a lane")

// offer is a listener on the other side, together with the gRPC stream that keeps the listener and its lanes open.
type offer struct {
	*wire.LaneOffer
	ctx context.Context
	end context.CancelFunc
	// users counts the offer's lanes, and the pool for as long as it opens lanes here.
	users atomic.Int32

	// sending serializes the messages on stream.
	sending sync.Mutex
	stream  grpc.ClientStream
}

// requestOffer returns an offer whose only user is the caller.
func requestOffer(ctx context.Context, conn grpc.ClientConnInterface) (*offer, error) {
	o := &offer{LaneOffer: new(wire.LaneOffer)}
	o.ctx, o.end = context.WithCancel(ctx)
	o.users.Store(1)
	var err error
	if o.stream, err = conn.NewStream(o.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.MethodLanes); err == nil {
		err = o.stream.RecvMsg(o.LaneOffer)
	}
	if err != nil {
		o.end()
		return nil, err
	}
	return o, nil
}

func (o *offer) takesHead(call *wire.LaneCall) bool {
	return o.GetMaxHeadSize() == 0 || proto.Size(call) <= int(o.GetMaxHeadSize())
}

// release ends the stream if the caller was the offer's last user.
func (o *offer) release() {
	if o.users.Add(-1) == 0 {
		o.end()
	}
}

// cancelLane can block for as long as the plugin is frozen.
func (o *offer) cancelLane(ref *wire.LaneRef) {
	o.sending.Lock()
	defer o.sending.Unlock()
	_ = o.stream.SendMsg(ref) // It fails only if the stream has ended, which cancels the calls on all of its lanes.
}

// connect opens a lane, which becomes a user of the offer.
func (o *offer) connect(config transport.Config, sharing Sharing) (*lane, error) {
	raw, err := config.Connect(o.ctx, o.GetAddress().GetNetwork(), o.GetAddress().GetAddress())
	if err != nil {
		return nil, err
	}
	if descriptorsAreScarce(raw) {
		return nil, errors.Join(errFewDescriptors, raw.Close())
	}
	l := &lane{offer: o, raw: raw, unwatch: context.AfterFunc(o.ctx, func() { _ = raw.Close() })}
	var conn io.ReadWriter = config.SecureClient(raw)
	var greeting [greetingSize]byte
	_ = raw.SetDeadline(time.Now().Add(connectTimeout)) // It fails only if the read will.
	if _, err = io.ReadFull(conn, greeting[:]); err == nil && !Speaks([]uint32{uint32(greeting[0])}) {
		err = fmt.Errorf("unknown lane version %d", greeting[0])
	}
	if err == nil {
		conn, l.shared, err = sharing.move(conn, raw)
	}
	if err = errors.Join(err, raw.SetDeadline(time.Time{})); err != nil {
		l.close()
		return nil, err
	}
	l.version, l.id, l.frames = greeting[0], binary.BigEndian.Uint64(greeting[1:]), newFramer(conn, config)
	o.users.Add(1)
	return l, nil
}

// lane is the caller's end of one connection.
type lane struct {
	offer   *offer
	id      uint64
	version byte
	// raw is the connection below TLS.
	raw net.Conn
	// shared is nil if the frames go through TLS.
	shared *shm.Conn
	frames *framer
	// unwatch stops the end of the offer from closing raw.
	unwatch func() bool
}

// watch lets the end of ctx interrupt the lane, until the function that it returns has said whether the lane was spared.
func (l *lane) watch(ctx context.Context) (spared func() bool) {
	switch {
	case l.shared != nil:
		l.shared.BeginCall(ctx)
		return l.shared.EndCall
	case ctx.Done() != nil:
		return context.AfterFunc(ctx, l.interrupt)
	}
	return func() bool { return true }
}

// interrupt makes the reads and writes of a lane on TLS fail instead of waiting.
func (l *lane) interrupt() {
	// On Linux, a socket that is shut down still yields what it has received. A header that has
	// arrived therefore reaches the caller, even if the caller's goroutine has not run since.
	if socket, ok := l.raw.(*net.UnixConn); ok && runtime.GOOS == "linux" && socket.CloseRead() == nil {
		_ = socket.SetWriteDeadline(time.Now()) // It fails only if the socket is closed.
		return
	}
	_ = l.raw.SetDeadline(time.Now()) // As above.
}

// close bypasses TLS, whose closing message could block on a frozen peer.
func (l *lane) close() {
	l.unwatch()
	_ = l.raw.Close() // The call on the lane, if there is one, already has its error.
	if l.shared != nil {
		_ = l.shared.Close() // As above.
	}
}
