package lane

import (
	"context"
	"encoding/binary"
	"math"
	"net"
	"slices"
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

// Server is the plugin's end of the lanes.
type Server struct {
	Place  transport.Place
	Config transport.Config
	// HostVersions returns the versions that the host has listed. A host that lists none speaks version 1.
	HostVersions func() []uint32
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
	closeListener := func() { _ = listener.Close() } // The listener may be closed already.
	defer closeListener()
	defer context.AfterFunc(ctx, closeListener)()
	defer context.AfterFunc(stop, closeListener)()
	offer := &wire.LaneOffer{Address: wire.AddressOf(listener.Addr()), MaxMessageSize: uint64(s.Config.MaxMessage)}
	if err := stream.SendMsg(offer); err != nil {
		return err
	}
	version := byte(version1)
	if slices.Contains(s.HostVersions(), version2) {
		version = version2
	}
	var cancels sync.Map // It holds a context.CancelFunc for each open lane, by the lane's id.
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
			closeListener()
			return nil // The open lanes go on, and the host asks for another offer when it cannot connect.
		}
		laneCtx, cancelLane := context.WithCancel(ctx)
		cancels.Store(id, cancelLane)
		lanes.Go(func() {
			defer cancels.Delete(id)
			defer cancelLane()
			context.AfterFunc(laneCtx, func() { _ = conn.Close() })
			s.serveLane(laneCtx, stop, conn, version, id)
		})
	}
}

func (s Server) serveLane(ctx, stop context.Context, conn net.Conn, version byte, id uint64) {
	conn = s.Config.SecureServer(conn)
	// The first write performs the handshake. Deadlines fail only on a closed connection.
	_ = conn.SetDeadline(time.Now().Add(connectTimeout))
	if _, err := conn.Write(binary.BigEndian.AppendUint64([]byte{version}, id)); err != nil {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	defer context.AfterFunc(stop, func() { _ = conn.SetReadDeadline(time.Now()) })()
	l := &servedLane{server: s, frames: newFramer(conn, s.Config), version: version}
	// A handler that calls runtime.Goexit ends the goroutine that reads the lane.
	// Its call is then answered from here, and a new goroutine takes the lane over.
	for {
		<-wait.Go(func() { l.answerCalls(ctx) })
		if l.running == nil || l.answer(ctx, nil, fault.Goexit()) != nil {
			return
		}
	}
}

// servedLane is one lane in the plugin.
type servedLane struct {
	server  Server
	frames  *framer
	version byte
	// running is the call whose handler has started and which has not been answered, or nil.
	running *serverCall
}

// answerCalls returns when the lane has ended.
func (l *servedLane) answerCalls(ctx context.Context) {
	for {
		call := new(wire.LaneCall)
		request, err := l.frames.read(call)
		if err != nil || l.serve(ctx, call, request) != nil {
			return
		}
	}
}

// serve runs and answers one call. It returns an error only if the lane has ended.
func (l *servedLane) serve(laneCtx context.Context, call *wire.LaneCall, request mem.BufferSlice) error {
	defer request.Free()
	ctx, cancel := callContext(laneCtx, call)
	defer cancel()
	// A call can lie unread past its deadline, as when the plugin is paused. It is declined and not failed,
	// so that a host whose clock differs from the plugin's, and which is still waiting, gets its answer through gRPC.
	late := call.GetDeadline() != 0 && time.Now().UnixNano() >= call.GetDeadline()
	if late || ctx.Err() != nil || !l.server.Serves(ctx, call.GetMethod()) {
		return l.frames.write(&wire.LaneResult{Declined: true}, nil)
	}
	l.running = &serverCall{ctx: ctx, cancel: cancel, method: call.GetMethod()}
	if l.version >= version2 {
		l.running.early = l.frames
	}
	ctx = grpc.NewContextWithServerTransportStream(ctx, l.running)
	reply, err := l.server.Handle(ctx, call.GetMethod(), func(message any) error { return l.frames.decode(request, message) })
	var response mem.BufferSlice
	if err == nil {
		response, err = l.frames.encode(reply, math.MaxUint32)
		defer response.Free()
	}
	return l.answer(laneCtx, response, err)
}

// answer ends the running call with a response or a failure. It returns an error only if the lane has ended.
func (l *servedLane) answer(laneCtx context.Context, response mem.BufferSlice, failure error) error {
	result, response := l.running.finish(response, failure)
	l.running = nil
	// As in gRPC, a call that was cancelled by the end of its connection gets no answer.
	// The caller would mistake the handler's "context canceled" for the reason that the call failed.
	if err := laneCtx.Err(); err != nil {
		return err
	}
	return l.frames.write(result, response)
}

// callContext gives a call its timeout and its metadata.
func callContext(ctx context.Context, call *wire.LaneCall) (context.Context, context.CancelFunc) {
	if packed := call.GetMetadata(); len(packed) > 0 {
		inherited, _ := metadata.FromIncomingContext(ctx)
		ctx = metadata.NewIncomingContext(ctx, unpack(inherited.Copy(), packed))
	}
	if timeout := time.Duration(call.GetTimeout()); timeout != 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return context.WithCancel(ctx)
}
