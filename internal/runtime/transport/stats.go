package transport

import (
	"context"

	"google.golang.org/grpc/stats"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// applicationStats hides the protocol's own calls from a stats handler.
type applicationStats struct{ stats.Handler }

type hiddenKey struct{}

func (s applicationStats) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	// False is stored too, because an application's call can inherit the context of a hidden call.
	hidden := wire.IsInternal(info.FullMethodName)
	ctx = context.WithValue(ctx, hiddenKey{}, hidden)
	if hidden {
		return ctx
	}
	return s.Handler.TagRPC(ctx, info)
}

func (s applicationStats) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if hidden, _ := ctx.Value(hiddenKey{}).(bool); hidden {
		return
	}
	// A handler must see the application's message, and not the wrapper that the codec needs.
	switch event := event.(type) {
	case *stats.InPayload:
		event.Payload = codec.Unwrap(event.Payload)
	case *stats.OutPayload:
		event.Payload = codec.Unwrap(event.Payload)
	}
	s.Handler.HandleRPC(ctx, event)
}
