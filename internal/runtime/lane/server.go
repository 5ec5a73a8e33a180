package lane

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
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
	Place  transport.Place
	Config transport.Config
	// Versions is what the other side has listed. A host that lists none speaks version 1.
	Versions []uint32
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
	// Bare means that the caller has sent no metadata, so there is no need to search the context for any.
	Bare bool
}

// Serve is the handler of [wire.MethodLanes]. It serves lanes until the stream
// ends, or until stop does and the calls under way have been answered.
func (s Server) Serve(stop context.Context, stream grpc.ServerStream) error {
	// Calls inherit the peer and the transport's metadata from the stream, as they would from gRPC.
	inherited, _ := metadata.FromIncomingContext(stream.Context())
	var err error
	if s.Sharing, err = s.Sharing.agree(inherited); err != nil {
		return err
	}
	// Each call may copy that metadata, and no budget counts the copies.
	if s.Config.Budget != nil && metadataSize(inherited) > smallFrame {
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
		offer.MaxHeadSize = smallFrame // A head is decoded before its call is counted, so it must be small.
	}
	if err := stream.SendMsg(offer); err != nil {
		return err
	}
	version := byte(version1)
	if slices.Contains(s.Versions, version2) || s.Sharing.Exchange != nil {
		version = version2
	}
	var cancels sync.Map // It holds a context.CancelFunc for each open lane, by the lane's id.
	go func() {
		defer cancel()
		for ref := new(wire.LaneRef); stream.RecvMsg(&codec.Message{Value: ref, Account: transport.AccountOf(ctx)}) == nil; {
			if cancelLane, ok := cancels.Load(ref.GetId()); ok {
				cancelLane.(context.CancelFunc)()
			}
		}
	}()
	var lanes sync.WaitGroup
	defer lanes.Wait()
	for id := uint64(1); ; id++ {
		conn, err := listener.Accept()
		if err != nil {
			closeListener()
			return nil // The open lanes go on, and the other side asks for another offer when it cannot connect.
		}
		if descriptorsAreScarce(conn) || !s.Holdings.addLane(s.Config.Budget != nil) {
			_ = conn.Close() // The other side tries again later.
			continue
		}
		laneCtx, cancelLane := context.WithCancel(ctx)
		cancels.Store(id, cancelLane)
		lanes.Go(func() {
			defer cancels.Delete(id)
			defer cancelLane()
			s.serveLane(laneCtx, stop, conn, offer, version, id)
		})
	}
}

// listen opens a listener that counts among the holdings until closeListener is first called.
func (s Server) listen() (_ net.Listener, closeListener func(), _ error) {
	// After the drain the directory of sockets is removed, and a late listener would make it again.
	if !s.Holdings.all.Enter(false) {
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

// greet returns what [Sharing.move] does.
func (s Server) greet(raw net.Conn, version byte, id uint64) (io.ReadWriter, *shm.Conn, error) {
	defer s.Holdings.endOpening()
	secure := s.Config.SecureServer(raw)
	// The first write performs the handshake. Deadlines fail only on a closed connection.
	_ = raw.SetDeadline(time.Now().Add(connectTimeout))
	defer func() { _ = raw.SetDeadline(time.Time{}) }()
	if _, err := secure.Write(binary.BigEndian.AppendUint64([]byte{version}, id)); err != nil {
		return nil, nil, err
	}
	return s.Sharing.move(secure, raw)
}

// serveLane returns when the lane has been released, and its last handler has returned.
func (s Server) serveLane(ctx, stop context.Context, raw net.Conn, offer *wire.LaneOffer, version byte, id uint64) {
	unwatch := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, shared, err := s.greet(raw, version, id)
	release := sync.OnceFunc(func() {
		_ = raw.Close() // The other side reports a call that this cuts short.
		if shared != nil {
			_ = shared.Close() // As above.
		}
		s.Holdings.removeLane()
	})
	defer release()
	if !unwatch() || err != nil {
		return
	}
	// The socket and the region are released as soon as the lane ends, since a handler may go on for long after that.
	defer context.AfterFunc(ctx, release)()
	stopReading := func() { _ = raw.SetReadDeadline(time.Now()) }
	if shared != nil {
		stopReading = shared.InterruptReads
	}
	defer context.AfterFunc(stop, stopReading)()
	l := &servedLane{server: s, frames: newFramer(conn, s.Config), version: version}
	if l.frames.maxReceived = s.Config.MaxRequest(); offer.GetMaxHeadSize() > 0 {
		l.frames.maxHead = int64(offer.GetMaxHeadSize())
	}
	// A handler that calls runtime.Goexit ends the goroutine that reads the lane.
	// Its call is then answered from here, and a new goroutine takes the lane over.
	for {
		<-wait.Go(func() { l.answerCalls(ctx, stop) })
		if l.running == nil || l.answer(ctx, nil, fault.Goexit()) != nil {
			return
		}
	}
}
