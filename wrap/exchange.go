package wrap

import (
	"context"
	"errors"
	"maps"
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/wrap/convert"
	"github.com/goplugin/goplugin/internal/wrap/failure"
)

// exchange is one side of one call. It implements [convert.Side].
type exchange struct {
	convert.Call
	pkg *Package
	// peer is nil on an ordinary gRPC connection.
	peer *conn.Peer
	// serves is set on the handler's side, whose handles are given and not lent.
	serves bool
	// reserved is the memory that the received values take.
	reserved int64

	// These are for the values that this side shares: see share.go.

	// scope is the handler's context for results. Arguments get a scope when the first is shared.
	scope    context.Context
	endScope context.CancelFunc
	// keeps means that the handles are wanted for their own sake, and not only for this call.
	keeps  bool
	leases []*handle.Lease
	shared map[sharedKey]convert.Handle

	// These are for the proxies that this side makes: see proxy.go.

	// ctx bounds the calls of their methods that take no context.
	ctx context.Context
	// owns means that this side ends their handles. Otherwise the sender does.
	owns    bool
	origin  *origin
	failed  func(error)
	proxies map[proxyKey]openedProxy
}

func (x *exchange) init(m *method, l *layout, peer *conn.Peer) {
	x.pkg, x.peer = m.service.pkg, peer
	maxSize := math.MaxInt32
	if peer != nil {
		config := peer.Endpoint().Config()
		maxSize, x.Budget = config.MaxMessage, config.Budget
	}
	x.Init(l.Signature, x, maxSize)
}

// Reserve implements [convert.Side]. As for any other call, a request is counted while its handler
// runs, and a response need only fit in the budget alone.
func (x *exchange) Reserve(size int64) error {
	switch {
	case x.Budget == nil:
		return nil
	case x.serves && x.Budget.Take(size), !x.serves && x.reserved+size <= x.Budget.Limit():
		x.reserved += size
		return nil
	}
	return x.Budget.Exceeded("as Go values, a message")
}

// Errors implements [convert.Side].
func (x *exchange) Errors() failure.Codec {
	if x.peer == nil {
		// Nothing says that the other side is this program's host.
		return x.pkg.errorCodec(fault.Codec{Discreet: true})
	}
	link := x.peer.Latest()
	known, ok := link.Values.Load(x.pkg)
	if !ok {
		known = x.pkg.errorCodec(link.Endpoint().Config().Errors)
		link.Values.Store(x.pkg, known)
	}
	return known.(failure.Codec)
}

func (p *Package) errorCodec(runtime fault.Codec) failure.Codec {
	sentinels := runtime.Known()
	maps.Copy(sentinels, failure.Sentinels)
	maps.Copy(sentinels, p.Sentinels)
	return failure.Codec{Sentinels: sentinels, Text: runtime.Text}
}

// needsFields reports whether anything will look into the call's messages: the runtime for handles,
// or the program's own code. Otherwise no generated message is ever filled in.
func (x *exchange) needsFields() bool {
	return x.peer == nil || x.Signature.TakesHandles || x.Signature.ReturnsHandles || x.peer.Endpoint().ShowsMessages()
}

func (x *exchange) emptyMessage(t protoreflect.MessageType) proto.Message {
	if x.needsFields() {
		return t.New().Interface()
	}
	return &codec.Encoded{Type: t}
}

// message returns the message that has some bytes as its wire format.
func (x *exchange) message(t protoreflect.MessageType, data []byte) (proto.Message, error) {
	if !x.needsFields() {
		return &codec.Encoded{Type: t, Data: data}, nil
	}
	message := t.New().Interface()
	return message, proto.Unmarshal(data, message)
}

// bytesOf is the inverse of [exchange.message].
func bytesOf(message any) ([]byte, error) {
	if encoded, ok := message.(*codec.Encoded); ok {
		return encoded.Bytes()
	}
	return proto.Marshal(message.(proto.Message))
}

// overLimit gives the error of a conversion that went past a limit the code that any call's has.
func overLimit(err error) error {
	if errors.Is(err, convert.ErrTooLarge) || memory.IsExceeded(err.Error()) {
		return fault.New(codes.ResourceExhausted, "%w", err)
	}
	return err
}

func errNoHandles() error {
	return fault.Unsupported("interfaces and functions can cross only between a host and its plugin, " +
		"not over an ordinary gRPC connection")
}

// callFailed reports an error that its call has no way to return. Zero values must never pass for
// an answer, so with no handler it panics.
func callFailed(peer *conn.Peer, method string, err error) {
	if peer == nil || peer.Endpoint().Config().CallFailed == nil {
		panic(fault.New(fault.CodeOf(err), "%s has no error result, and there is no "+
			"goplugin.WithCallErrorHandler to take its failure: %w", method, err))
	}
	peer.Endpoint().Config().CallFailed(method, err)
}
