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
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// connectTimeout bounds a lane's handshake and greeting.
const connectTimeout = 10 * time.Second

// Server is the end of the lanes that answers calls. It is a host's if its Config has a budget.
type Server struct {
	Place    transport.Place
	Config   transport.Config
	Sharing  Sharing
	Holdings *Holdings
	// Serves reports whether Handle takes a call.
	Serves func(context.Context, Call) bool
	// Handle runs a call, and fails with a gRPC status.
	Handle func(ctx context.Context, call Call, decode func(any) error) (any, error)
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
	ctx, cancel := context.WithCancel(metadata.NewIncomingContext(stream.Context(), inherited))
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
		laneCtx, cancelLane := context.WithCancel(ctx)
		cancels.Store(id, cancelLane)
		lanes.Go(func() {
			defer cancels.Delete(id)
			defer cancelLane()
			s.serveLane(laneCtx, stop, conn, id, uncount)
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

// admit counts a new lane among the holdings and the process's descriptors, until uncount.
func (s Server) admit(conn net.Conn) (uncount func(), ok bool) {
	release, ok := claimDescriptor(conn)
	if !ok {
		return nil, false
	}
	ok = s.Holdings.addLane(s.Config.Budget != nil)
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

// serveLane returns when the lane has been released, and its last handler has returned.
func (s Server) serveLane(ctx, stop context.Context, raw net.Conn, id uint64, uncount func()) {
	unwatch := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, shared, err := s.greet(raw, id)
	release := sync.OnceFunc(func() {
		_ = raw.Close() // The other side reports a call that this cuts short.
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
	defer context.AfterFunc(ctx, release)()
	stopReading := func() { _ = raw.SetReadDeadline(time.Now()) }
	if shared != nil {
		stopReading = shared.InterruptReads
	}
	defer context.AfterFunc(stop, stopReading)()
	l := &servedLane{server: s, frames: newFramer(conn, s.Config)}
	l.frames.maxBody = s.Config.MaxRequest()
	if s.Config.Budget != nil {
		l.frames.maxHead = smallFrame
	}
	// A handler that calls runtime.Goexit ends the goroutine that reads the lane. Its call is then
	// answered from here, and a new goroutine takes the lane over.
	for err == nil {
		<-wait.Go(func() { l.answerCalls(ctx, stop) })
		if l.running == nil {
			return
		}
		err = l.answer(ctx, nil, fault.Goexit())
	}
}
