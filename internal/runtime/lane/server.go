package lane

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/fault"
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
	listener, err := s.Place.Listen()
	if err != nil {
		return err
	}
	// Calls inherit the peer and the transport's metadata from the stream, as they would from gRPC.
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	closeListener := func() { _ = listener.Close() } // The listener may be closed already.
	defer closeListener()
	defer context.AfterFunc(ctx, closeListener)()
	defer context.AfterFunc(stop, closeListener)()
	offer := &wire.LaneOffer{Address: wire.AddressOf(listener.Addr()), MaxMessageSize: uint64(s.Config.MaxRequest())}
	var places chan struct{}
	if s.Config.Budget != nil {
		// A head is decoded before its call is counted, so it must be small. Lanes that are still opening count as well.
		offer.MaxHeadSize, places = smallFrame, make(chan struct{}, MaxLanes)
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
		if places != nil && !tryTake(places) {
			_ = conn.Close() // The other side tries again later.
			continue
		}
		laneCtx, cancelLane := context.WithCancel(ctx)
		cancels.Store(id, cancelLane)
		lanes.Go(func() {
			if places != nil {
				defer func() { <-places }()
			}
			defer cancels.Delete(id)
			defer cancelLane()
			context.AfterFunc(laneCtx, func() { _ = conn.Close() })
			s.serveLane(laneCtx, stop, conn, offer, version, id)
		})
	}
}

func tryTake(places chan<- struct{}) bool {
	select {
	case places <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s Server) serveLane(ctx, stop context.Context, raw net.Conn, offer *wire.LaneOffer, version byte, id uint64) {
	secure := s.Config.SecureServer(raw)
	// The first write performs the handshake. Deadlines fail only on a closed connection.
	_ = raw.SetDeadline(time.Now().Add(connectTimeout))
	if _, err := secure.Write(binary.BigEndian.AppendUint64([]byte{version}, id)); err != nil {
		return
	}
	conn, shared, err := s.Sharing.move(secure, raw)
	if err != nil {
		return
	}
	_ = raw.SetDeadline(time.Time{})
	stopReading := func() { _ = raw.SetReadDeadline(time.Now()) }
	if shared != nil {
		stopReading = shared.InterruptReads
		// The region is released as soon as the lane ends, since a handler may go on for long after that.
		context.AfterFunc(ctx, func() { _ = shared.Close() })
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
