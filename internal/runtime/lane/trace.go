package lane

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"

	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// trace tells stats handlers about one call, with the events that gRPC would give them. A nil trace
// tells nobody.
type trace struct {
	handlers transport.Stats
	ctx      context.Context
	client   bool
	began    time.Time
}

func (t *trace) report(event stats.RPCStats) { t.handlers.HandleRPC(t.ctx, event) }

// begin takes the request's metadata. The trace's context has been tagged.
func (t *trace) begin(method string, md metadata.MD, kind Kind, conn net.Conn) {
	if md == nil {
		md = metadata.MD{}
	}
	remote, local := conn.RemoteAddr(), conn.LocalAddr()
	if !t.client {
		t.report(&stats.InHeader{
			FullMethod: method, Header: md, WireLength: transport.MetadataSize(md), RemoteAddr: remote, LocalAddr: local,
		})
	}
	t.began = time.Now()
	t.report(&stats.Begin{
		Client: t.client, BeginTime: t.began, FailFast: t.client,
		IsClientStream: kind.ClientStreams, IsServerStream: kind.ServerStreams,
	})
	if t.client {
		t.report(&stats.OutHeader{Client: true, FullMethod: method, Header: md, RemoteAddr: remote, LocalAddr: local})
	}
}

func (t *trace) sent(message any, size int) {
	if t != nil {
		t.report(&stats.OutPayload{
			Client: t.client, Payload: message, SentTime: time.Now(),
			Length: size, CompressedLength: size, WireLength: prefixSize + size,
		})
	}
}

func (t *trace) received(message any, size int) {
	if t != nil {
		t.report(&stats.InPayload{
			Client: t.client, Payload: message, RecvTime: time.Now(),
			Length: size, CompressedLength: size, WireLength: prefixSize + size,
		})
	}
}

// header reports a response's header. Handlers get a copy, which is never nil.
func (t *trace) header(md metadata.MD) {
	switch {
	case t == nil:
	case t.client:
		t.report(&stats.InHeader{Client: true, Header: md.Copy(), WireLength: transport.MetadataSize(md)})
	default:
		t.report(&stats.OutHeader{Header: md.Copy()})
	}
}

// trailer is [trace.header] for the trailer.
func (t *trace) trailer(md metadata.MD) {
	switch {
	case t == nil:
	case t.client:
		t.report(&stats.InTrailer{Client: true, Trailer: md.Copy(), WireLength: transport.MetadataSize(md)})
	default:
		t.report(&stats.OutTrailer{Trailer: md.Copy()})
	}
}

func (t *trace) end(err error) {
	if t != nil {
		t.report(&stats.End{Client: t.client, BeginTime: t.began, EndTime: time.Now(), Error: err})
	}
}
