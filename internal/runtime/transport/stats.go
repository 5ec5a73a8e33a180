package transport

import (
	"context"

	"google.golang.org/grpc/stats"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Stats is a side's stats handlers as one [stats.Handler]. They see the application's calls on every
// carrier, and none of the protocol's own.
type Stats []stats.Handler

// visibility is what the handlers are to see of the call in a context.
type visibility int

const (
	shown visibility = iota
	hidden
	// tagged is a call that the handlers have tagged, and that has yet to begin.
	tagged
)

type visibilityKey struct{}

// HandOver returns the context with which a call that is already tagged goes to gRPC, which would
// otherwise start a second span for the call.
func (s Stats) HandOver(ctx context.Context) context.Context {
	if s == nil {
		return ctx
	}
	return context.WithValue(ctx, visibilityKey{}, tagged)
}

// TagRPC implements [stats.Handler].
func (s Stats) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	if wire.IsInternal(info.FullMethodName) {
		return context.WithValue(ctx, visibilityKey{}, hidden)
	}
	// An application's call can inherit the context of a hidden call.
	inherited, _ := ctx.Value(visibilityKey{}).(visibility)
	if inherited != tagged {
		for _, handler := range s {
			ctx = handler.TagRPC(ctx, info)
		}
	}
	return context.WithValue(ctx, visibilityKey{}, shown)
}

// HandleRPC implements [stats.Handler].
func (s Stats) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if ctx.Value(visibilityKey{}) == hidden {
		return
	}
	// A handler must see the application's message, and not the wrapper that the codec needs.
	switch event := event.(type) {
	case *stats.InPayload:
		event.Payload = codec.Unwrap(event.Payload)
	case *stats.OutPayload:
		event.Payload = codec.Unwrap(event.Payload)
	}
	for _, handler := range s {
		handler.HandleRPC(ctx, event)
	}
}

// TagConn implements [stats.Handler].
func (s Stats) TagConn(ctx context.Context, info *stats.ConnTagInfo) context.Context {
	for _, handler := range s {
		ctx = handler.TagConn(ctx, info)
	}
	return ctx
}

// HandleConn implements [stats.Handler].
func (s Stats) HandleConn(ctx context.Context, event stats.ConnStats) {
	for _, handler := range s {
		handler.HandleConn(ctx, event)
	}
}
