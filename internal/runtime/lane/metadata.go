package lane

import (
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxPlainMetadata is the most request metadata that a lane takes. gRPC enforces the real limit.
const maxPlainMetadata = 64 << 10

// isPlain reports whether gRPC would deliver md as it is, without refusing, dropping or interpreting any of it.
func isPlain(md metadata.MD) bool {
	size := 0
	for key, values := range md {
		if key == "" || isReserved(key) || key == "host" || key == "connection" ||
			strings.HasPrefix(key, "grpc-") || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			return false
		}
		for _, value := range values {
			size += len(key) + len(value)
			if !strings.HasSuffix(key, "-bin") && strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
				return false
			}
		}
	}
	return size <= maxPlainMetadata
}

// isReserved reports whether gRPC drops a key that an application sets.
func isReserved(key string) bool {
	switch key {
	case "content-type", "user-agent", "te", "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout":
		return true
	}
	return strings.HasPrefix(key, ":")
}

func pack(md metadata.MD) []*wire.Metadata {
	var packed []*wire.Metadata
	for key, values := range md {
		if isReserved(key) || len(values) == 0 {
			continue
		}
		entry := &wire.Metadata{Key: strings.ToValidUTF8(key, "")}
		for _, value := range values {
			entry.Values = append(entry.Values, []byte(value))
		}
		packed = append(packed, entry)
	}
	return packed
}

func unpack(md metadata.MD, packed []*wire.Metadata) metadata.MD {
	for _, entry := range packed {
		for _, value := range entry.GetValues() {
			md.Append(entry.GetKey(), string(value))
		}
	}
	return md
}

// serverCall makes grpc.SetHeader and its kin work in a handler.
type serverCall struct {
	method string

	mu              sync.Mutex
	header, trailer metadata.MD
	sent, done      bool
}

var errHeaderSent = status.Error(codes.Internal, "transport: SendHeader called multiple times")

func (c *serverCall) Method() string                  { return c.method }
func (c *serverCall) SetHeader(md metadata.MD) error  { return c.addHeader(md, false) }
func (c *serverCall) SendHeader(md metadata.MD) error { return c.addHeader(md, true) }

func (c *serverCall) addHeader(md metadata.MD, send bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent || c.done {
		return errHeaderSent
	}
	c.header, c.sent = metadata.Join(c.header, md), send
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done {
		return errHeaderSent
	}
	c.trailer = metadata.Join(c.trailer, md)
	return nil
}

func (c *serverCall) finish(result *wire.LaneResult) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = true
	result.Header, result.Trailer, result.HeaderSent = pack(c.header), pack(c.trailer), c.sent || len(c.header) > 0
	if !isSendable(c.header) || !isSendable(c.trailer) {
		result.Reset()
		result.Status = wire.MarshalStatus(status.Error(codes.Internal, "the handler set metadata that is not a valid header field"))
	}
}

// isSendable reports whether HTTP/2 would carry a response's metadata.
func isSendable(md metadata.MD) bool {
	for key, values := range md {
		for _, value := range values {
			validValue := strings.HasSuffix(key, "-bin") || httpguts.ValidHeaderFieldValue(value)
			if !isReserved(key) && (!validValue || !httpguts.ValidHeaderFieldName(key) || key != strings.ToLower(key)) {
				return false
			}
		}
	}
	return true
}
