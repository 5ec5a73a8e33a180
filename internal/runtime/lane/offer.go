package lane

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

var errFewDescriptors = errors.New("the process has too few descriptors left for a lane")

// offer is a listener on the other side, together with the gRPC stream that keeps the listener and
// its lanes open.
type offer struct {
	*wire.LaneOffer
	ctx context.Context
	end context.CancelFunc
	// users counts the offer's lanes, and the pool for as long as it opens lanes here.
	users atomic.Int32
	// lanes holds each open *lane by its id.
	lanes sync.Map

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
	o.stream, err = conn.NewStream(o.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, wire.MethodLanes)
	if err == nil {
		err = o.stream.RecvMsg(o.LaneOffer)
	}
	if err != nil {
		o.end()
		return nil, err
	}
	return o, nil
}

// hearEndings notes the calls that the other side has ended early, until the stream ends.
func (o *offer) hearEndings() {
	ref := new(wire.LaneRef)
	for o.stream.RecvMsg(ref) == nil {
		l, ok := o.lanes.Load(ref.GetId())
		if ok {
			l.(*lane).ended.Store(ref.GetCall())
		}
	}
}

func (o *offer) takesHead(call *wire.LaneCall) bool {
	return o.GetMaxHeadSize() == 0 || int64(proto.Size(call)) <= int64(o.GetMaxHeadSize())
}

// release ends the stream if the caller was the offer's last user.
func (o *offer) release() {
	users := o.users.Add(-1)
	if users == 0 {
		o.end()
	}
}

// cancelLane can block for as long as the plugin is frozen.
func (o *offer) cancelLane(ref *wire.LaneRef) {
	o.sending.Lock()
	defer o.sending.Unlock()
	_ = o.stream.SendMsg(ref) // It fails only if the stream has ended, which cancels every call.
}

// connect opens a lane, which becomes a user of the offer.
func (o *offer) connect(config transport.Config, sharing Sharing) (*lane, error) {
	raw, err := config.Connect(o.ctx, o.GetAddress().GetNetwork(), o.GetAddress().GetAddress())
	if err != nil {
		return nil, err
	}
	uncount, ok := claimDescriptor(raw)
	if !ok {
		return nil, errors.Join(errFewDescriptors, raw.Close())
	}
	l := &lane{offer: o, raw: raw, uncount: uncount}
	l.unwatch = context.AfterFunc(o.ctx, l.interrupt)
	conn, err := l.greet(config.SecureClient(raw), sharing)
	if err != nil {
		l.close()
		return nil, err
	}
	l.in = newInlet(conn, config.Budget.MaxHeader(), config.MaxReply(), config.Codec())
	l.out = newOutlet(conn, int(min(uint64(config.MaxMessage), o.GetMaxMessageSize())), config.Codec())
	o.lanes.Store(l.id, l)
	o.users.Add(1)
	return l, nil
}

// lane is the caller's end of one connection.
type lane struct {
	offer *offer
	id    uint64
	// raw is the connection below TLS.
	raw net.Conn
	// shared is nil if the frames go through TLS.
	shared *shm.Conn
	in     *inlet
	out    *outlet
	// head and result are used again for each call.
	head   wire.LaneCall
	result wire.LaneResult
	// calls counts the calls that were sent, and ended is the last that the other side ended early.
	calls uint64
	ended atomic.Uint64
	// messages counts the responses, as a measure of whether opening the lane has paid.
	messages atomic.Uint64
	// streaming means that the lane was taken for a stream, and stream is that call while it lasts.
	streaming bool
	stream    atomic.Pointer[clientCall]
	// unwatch stops the end of the offer from closing raw.
	unwatch func() bool
	// uncount takes raw out of the process's count of descriptors.
	uncount func()
	// idleSweeps counts the pool's sweeps since the lane was last used.
	idleSweeps int
}

// greet reads the other side's greeting, and returns the connection that carries the frames.
func (l *lane) greet(secure net.Conn, sharing Sharing) (conn io.ReadWriter, err error) {
	_ = l.raw.SetDeadline(time.Now().Add(connectTimeout)) // It fails only if the read will.
	var greeting [greetingSize]byte
	_, err = io.ReadFull(secure, greeting[:])
	if err != nil {
		return nil, err
	}
	if greeting[0] != version {
		return nil, fmt.Errorf("unknown lane version %d", greeting[0])
	}
	l.id = binary.BigEndian.Uint64(greeting[1:])
	conn, l.shared, err = sharing.move(secure, l.raw)
	if err != nil {
		return nil, err
	}
	return conn, l.raw.SetDeadline(time.Time{})
}

// interrupt fails the lane's call. A stream may have nobody reading it, who would notice.
func (l *lane) interrupt() {
	stream := l.stream.Load()
	if stream != nil {
		stream.salvage()
	}
	_ = l.raw.Close() // The call reports this.
}

// close bypasses TLS, whose closing message could block on a frozen peer.
func (l *lane) close() {
	l.unwatch()
	l.offer.lanes.CompareAndDelete(l.id, l)
	_ = l.raw.Close() // The call on the lane, if there is one, already has its error.
	if l.shared != nil {
		_ = l.shared.Close() // As above.
	}
	l.uncount()
}
