package lane

import (
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxPlainMetadata is the most request metadata that a lane takes. gRPC enforces the real limit.
const maxPlainMetadata = 64 << 10

// isPlain reports whether gRPC's protocol has md delivered as it is, with none of it refused,
// dropped or interpreted.
func isPlain(md metadata.MD) bool {
	for key, values := range md {
		wellFormed := key != "" && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
		if !wellFormed || isReserved(key) {
			return false
		}
		for _, value := range values {
			if !isBinary(key) && strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
				return false
			}
		}
	}
	return transport.MetadataSize(md) <= maxPlainMetadata
}

// isReserved reports whether HTTP/2 or gRPC's protocol has a use of its own for a key.
func isReserved(key string) bool {
	switch key {
	case "content-type", "user-agent", "te", "host", "connection":
		return true
	case "grpc-trace-bin", "grpc-tags-bin": // Stats handlers send these as ordinary metadata.
		return false
	}
	return strings.HasPrefix(key, ":") || strings.HasPrefix(key, "grpc-")
}

func isBinary(key string) bool { return strings.HasSuffix(key, "-bin") }

// checkResponseMetadata returns an error for metadata that HTTP/2 does not allow.
func checkResponseMetadata(md metadata.MD) error {
	for key, values := range md {
		if isReserved(key) {
			continue
		}
		for _, value := range values {
			validKey := httpguts.ValidHeaderFieldName(key) && key == strings.ToLower(key)
			validValue := isBinary(key) || httpguts.ValidHeaderFieldValue(value)
			if !validKey || !validValue {
				return status.Errorf(codes.Internal, "the handler's metadata %q has an invalid key or value", key)
			}
		}
	}
	return nil
}

// pack leaves out the reserved keys, which only a response's metadata can have here.
func pack(md metadata.MD) []*wire.Metadata {
	var packed []*wire.Metadata
	for key, values := range md {
		if isReserved(key) || len(values) == 0 {
			continue
		}
		entry := &wire.Metadata{Key: key}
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
