package lane

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// connectTimeout bounds a lane's handshake and greeting.
const connectTimeout = 10 * time.Second

// Server is the plugin's end.
type Server struct {
	Place  transport.Place
	Config transport.Config
	// Serves reports whether Handle takes a call.
	Serves func(ctx context.Context, method string) bool
	// Handle runs a call, and fails with a gRPC status.
	Handle func(ctx context.Context, method string, decode func(any) error) (any, error)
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
	closeListener := func() { _ = listener.Close() } // Either may come first.
	defer closeListener()
	defer context.AfterFunc(ctx, closeListener)()
	defer context.AfterFunc(stop, closeListener)()
	offer := &wire.LaneOffer{Address: wire.AddressOf(listener.Addr()), MaxMessageSize: uint64(s.Config.MaxMessage)}
	if err := stream.SendMsg(offer); err != nil {
		return err
	}
	var cancels sync.Map // by lane id
	go func() {
		defer cancel()
		for ref := new(wire.LaneRef); stream.RecvMsg(ref) == nil; {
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
			return nil // The open lanes go on, and the host uses gRPC for the rest.
		}
		laneCtx, cancelLane := context.WithCancel(ctx)
		cancels.Store(id, cancelLane)
		lanes.Go(func() {
			defer cancels.Delete(id)
			defer cancelLane()
			context.AfterFunc(laneCtx, func() { _ = conn.Close() })
			s.serveLane(laneCtx, stop, conn, id)
		})
	}
}

func (s Server) serveLane(ctx, stop context.Context, conn net.Conn, id uint64) {
	conn = s.Config.SecureServer(conn)
	// The first write performs the handshake. Deadlines fail only on a closed connection.
	_ = conn.SetDeadline(time.Now().Add(connectTimeout))
	if _, err := conn.Write(binary.BigEndian.AppendUint64([]byte{Version}, id)); err != nil {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	defer context.AfterFunc(stop, func() { _ = conn.SetReadDeadline(time.Now()) })()
	frames := newFramer(conn, s.Config)
	// A handler that calls runtime.Goexit takes the lane's goroutine with it, so its call is answered from here.
	for {
		returned := false
		<-wait.Go(func() {
			s.answerCalls(ctx, frames)
			returned = true
		})
		if returned || ctx.Err() != nil || frames.write(&wire.LaneResult{Status: wire.MarshalStatus(fault.Goexit())}, nil) != nil {
			return
		}
	}
}

// answerCalls returns when the lane has ended.
func (s Server) answerCalls(ctx context.Context, frames *framer) {
	for call := new(wire.LaneCall); ; {
		request, err := frames.read(call)
		if err != nil {
			return
		}
		result, response := s.run(ctx, frames, call, request)
		request.Free()
		// As in gRPC, a call that the lane's end cancelled gets no answer. The caller would take one for the handler's own.
		if err = ctx.Err(); err == nil {
			err = frames.write(result, response)
		}
		response.Free()
		if err != nil {
			return
		}
	}
}

func (s Server) run(ctx context.Context, frames *framer, call *wire.LaneCall, request mem.Buffer) (*wire.LaneResult, mem.BufferSlice) {
	var cancel context.CancelFunc
	if timeout := time.Duration(call.GetTimeout()); timeout != 0 {
		ctx, cancel = context.WithTimeout(ctx, timeout)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	if packed := call.GetMetadata(); len(packed) > 0 {
		inherited, _ := metadata.FromIncomingContext(ctx)
		ctx = metadata.NewIncomingContext(ctx, unpack(inherited.Copy(), packed))
	}
	if !s.Serves(ctx, call.GetMethod()) {
		return &wire.LaneResult{Declined: true}, nil
	}
	state := &serverCall{method: call.GetMethod()}
	ctx = grpc.NewContextWithServerTransportStream(ctx, state)
	reply, err := s.Handle(ctx, state.method, func(message any) error { return frames.decode(request, message) })
	var response mem.BufferSlice
	if err == nil {
		response, err = frames.encode(reply, s.Config.MaxMessage)
	}
	result := &wire.LaneResult{Status: wire.MarshalStatus(err)}
	state.finish(result)
	return result, response
}
