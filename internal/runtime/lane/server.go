package lane

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// connectTimeout bounds a lane's handshake and greeting.
	connectTimeout = 10 * time.Second
	// socketCost is what a host is charged for the buffers of a lane that has no region.
	socketCost = 128 << 10
	// backlogShare is how many of a host's backlogs would together take its whole budget. It is four
	// times [MaxLanes], so that the default budget allows the same window as gRPC has.
	backlogShare = 4 * MaxLanes
)

// Server is the end of the lanes that answers calls. It is a host's if its Config has a budget.
type Server struct {
	Place    transport.Place
	Config   transport.Config
	Sharing  Sharing
	Holdings *Holdings
	// Handle runs a call, and fails with a gRPC status. It may return its last response, or else nil.
	Handle func(grpc.ServerStream, Call) (reply any, _ error)
	// KindOf describes a method to the stats handlers.
	KindOf func(method string) Kind
}

// Call is what a server is told of a request.
type Call struct {
	Method string
	// Bare means that the caller has sent no metadata, so the context need not be searched for any.
	Bare bool
}

// Serve is the handler of [wire.MethodLanes]. It serves lanes until the stream ends, or until stop
// does and the calls under way have been answered.
func (s Server) Serve(stop context.Context, stream grpc.ServerStream) error {
	// Calls inherit the peer and the transport's metadata from the stream, as they would from gRPC.
	inherited, _ := metadata.FromIncomingContext(stream.Context())
	var err error
	s.Sharing, err = s.Sharing.agree(inherited)
	if err != nil {
		return err
	}
	// Each call may copy that metadata, and no budget counts the copies.
	if s.Config.Budget != nil && transport.MetadataSize(inherited) > smallFrame {
		return status.Error(codes.ResourceExhausted, "the request for lanes has too much metadata")
	}
	ctx, cancel := context.WithCancel(metadata.NewIncomingContext(stream.Context(), metadata.Join(inherited)))
	defer cancel()
	listener, closeListener, err := s.listen()
	if err != nil {
		return err
	}
	defer closeListener()
	defer context.AfterFunc(ctx, closeListener)()
	defer context.AfterFunc(stop, closeListener)()
	offer := &wire.LaneOffer{Address: wire.AddressOf(listener.Addr()), MaxMessageSize: uint64(s.Config.MaxRequest())}
	if s.Config.Budget != nil {
		offer.MaxHeadSize = smallFrame // A head is decoded before its call is counted.
	}
	err = stream.SendMsg(offer)
	if err != nil {
		return err
	}
	var cancels sync.Map // It holds a context.CancelFunc for each open lane, by the lane's id.
	go func() {
		defer cancel()
		hearCancellations(stream, &cancels)
	}()
	var sending sync.Mutex
	tell := func(ref *wire.LaneRef) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.SendMsg(ref) // It fails only if the stream has ended, which closes the lanes.
	}
	var lanes sync.WaitGroup
	defer lanes.Wait()
	for id := uint64(1); ; id++ {
		conn, err := listener.Accept()
		if err != nil {
			// The open lanes go on, and the other side asks for another offer when it cannot
			// connect.
			closeListener()
			return nil
		}
		uncount, ok := s.admit(conn)
		if !ok {
			_ = conn.Close() // The other side tries again later.
			continue
		}
		l := &servedLane{server: s, raw: conn}
		l.ctx, l.close = context.WithCancel(ctx)
		l.tellEnded = func(call uint64) { tell(&wire.LaneRef{Id: id, Call: call}) }
		cancels.Store(id, l.close)
		lanes.Go(func() {
			defer cancels.Delete(id)
			defer l.close()
			l.serve(stop, id, uncount)
		})
	}
}

// hearCancellations cancels each lane that the caller names, until the stream ends.
func hearCancellations(stream grpc.ServerStream, cancels *sync.Map) {
	ref := new(wire.LaneRef)
	message := &codec.Message{Value: ref, Account: transport.AccountOf(stream.Context())}
	for {
		err := stream.RecvMsg(message)
		if err != nil {
			return
		}
		cancelLane, ok := cancels.Load(ref.GetId())
		if ok {
			cancelLane.(context.CancelFunc)()
		}
	}
}

// listen opens a listener that counts among the holdings until closeListener is first called.
func (s Server) listen() (_ net.Listener, closeListener func(), _ error) {
	// After the drain the directory of sockets is removed, and a late listener would make it again.
	entered := s.Holdings.all.Enter(false)
	if !entered {
		return nil, nil, status.Error(codes.Unavailable, "the lanes are closed")
	}
	listener, err := s.Place.Listen()
	if err != nil {
		s.Holdings.all.Leave()
		return nil, nil, err
	}
	return listener, sync.OnceFunc(func() {
		_ = listener.Close() // The other side reports a connection that it could not make.
		s.Holdings.all.Leave()
	}), nil
}

// admit counts a new lane among the process's descriptors, in the budget and among the holdings,
// until uncount.
func (s Server) admit(conn net.Conn) (uncount func(), ok bool) {
	release, ok := claimDescriptor(conn)
	if !ok {
		return nil, false
	}
	budget := s.Config.Budget
	if budget != nil && s.Sharing.Exchange == nil {
		ok = budget.TakeRegion(socketCost)
		if !ok {
			release()
			return nil, false
		}
		releaseDescriptor := release
		release = func() {
			releaseDescriptor()
			budget.GiveRegion(socketCost)
		}
	}
	ok = s.Holdings.addLane(budget != nil)
	if !ok {
		release()
		return nil, false
	}
	return func() {
		release()
		s.Holdings.removeLane()
	}, true
}

// greet returns what [Sharing.move] does.
func (s Server) greet(raw net.Conn, id uint64) (io.ReadWriter, *shm.Conn, error) {
	defer s.Holdings.endOpening()
	secure := s.Config.SecureServer(raw)
	// The first write performs the handshake. Deadlines fail only on a closed connection.
	_ = raw.SetDeadline(time.Now().Add(connectTimeout))
	defer func() { _ = raw.SetDeadline(time.Time{}) }()
	_, err := secure.Write(binary.BigEndian.AppendUint64([]byte{version}, id))
	if err != nil {
		return nil, nil, err
	}
	return s.Sharing.move(secure, raw)
}

// serve returns when the lane has been released, and its last handler has returned.
func (l *servedLane) serve(stop context.Context, id uint64, uncount func()) {
	unwatch := context.AfterFunc(l.ctx, func() { _ = l.raw.Close() })
	conn, shared, err := l.server.greet(l.raw, id)
	release := sync.OnceFunc(func() {
		_ = l.raw.Close() // The other side reports a call that this cuts short.
		if shared != nil {
			_ = shared.Close() // As above.
		}
		uncount()
	})
	defer release()
	spared := unwatch()
	if !spared || err != nil {
		return
	}
	// The socket and the region are released as soon as the lane ends, though a handler may go on.
	defer context.AfterFunc(l.ctx, release)()
	stopReading := func() { _ = l.raw.SetReadDeadline(time.Now()) }
	if shared != nil {
		stopReading = shared.InterruptReads
	}
	defer context.AfterFunc(stop, stopReading)()
	l.connect(conn)
	// A handler that calls runtime.Goexit ends the goroutine that reads the lane. Its call is then
	// answered from here, and a new goroutine takes the lane over.
	for {
		<-wait.Go(func() { l.answerCalls(stop) })
		if l.running == nil {
			return
		}
		l.answer(nil, fault.Goexit())
	}
}

// connect gives the lane its inlet and its outlet, with a host's tighter limits.
func (l *servedLane) connect(conn io.ReadWriter) {
	config := l.server.Config
	l.in = newInlet(conn, memory.MaxHeader, config.MaxRequest(), config.Codec())
	l.out = newOutlet(conn, config.MaxMessage, config.Codec())
	if config.Budget != nil {
		l.in.maxHead = smallFrame
		l.out.budget = config.Budget
		l.out.window = int(min(transport.StreamWindow, config.Budget.Limit()/backlogShare))
	}
}
