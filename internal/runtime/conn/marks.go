package conn

import (
	"context"
	"strconv"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// marks is what a call's metadata says to the runtime.
type marks struct {
	// handle is empty unless the call is to a shared service.
	handle        string
	chain, within string
	nested        bool
	// number is 0 unless the caller may abandon the call.
	number uint64
	// subtype names the call's codec, unless that is the default.
	subtype string
}

// takeMarks removes the runtime's keys from a call's metadata, so that a handler that forwards its
// metadata does not forward them.
func takeMarks(ctx context.Context) (context.Context, marks) {
	m := marks{
		handle: lastValue(ctx, wire.HandleKey),
		chain:  lastValue(ctx, wire.ChainKey),
		within: lastValue(ctx, wire.WithinKey),
		nested: lastValue(ctx, wire.NestedKey) != "",
		number: parseNumber(lastValue(ctx, wire.CallKey)),
	}
	if m != (marks{}) { // Most calls have none, and are spared the copy.
		md, _ := metadata.FromIncomingContext(ctx)
		for _, key := range []string{wire.HandleKey, wire.ChainKey, wire.WithinKey, wire.NestedKey, wire.CallKey} {
			delete(md, key)
		}
		ctx = metadata.NewIncomingContext(ctx, md)
	}
	contentType := strings.ToLower(lastValue(ctx, "content-type"))
	m.subtype = strings.TrimLeft(strings.TrimPrefix(contentType, "application/grpc"), "+;")
	return ctx, m
}

func lastValue(ctx context.Context, key string) string {
	values := metadata.ValueFromIncomingContext(ctx, key)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// parseNumber returns 0, which no handle and no call has, for anything but a number.
func parseNumber(text string) uint64 {
	if text == "" {
		return 0 // Parsing would allocate an error.
	}
	number, _ := strconv.ParseUint(text, 10, 64)
	return number
}
