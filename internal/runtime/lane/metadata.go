package lane

import (
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// maxPlainMetadata is the most request metadata that a lane takes. gRPC enforces the real limit.
	maxPlainMetadata = 64 << 10
	// fieldCost is what HTTP/2 adds to the length of each header field when it checks a limit.
	fieldCost = 32
)

// isPlain reports whether gRPC would deliver md as it is, without refusing, dropping or interpreting any of it.
func isPlain(md metadata.MD) bool {
	size := 0
	for key, values := range md {
		if key == "" || isReserved(key) || key == "host" || key == "connection" ||
			strings.HasPrefix(key, "grpc-") || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
			return false
		}
		for _, value := range values {
			size += len(key) + len(value) + fieldCost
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

// pack leaves out what gRPC would drop. The keys must have passed [isPlain] or [checkFields].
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

func contentType() metadata.MD { return metadata.MD{"content-type": {"application/grpc"}} }

// fieldsSize returns what a response's metadata counts against HTTP/2's limit on a list of header fields.
func fieldsSize(md metadata.MD) int {
	size := 0
	for key, values := range md {
		if isReserved(key) {
			continue
		}
		for _, value := range values {
			size += fieldSize(key, len(value))
		}
	}
	return size
}

// metadataSize is like [fieldsSize], but for metadata that has been received, in which every key counts.
func metadataSize(md metadata.MD) int {
	size := 0
	for key, values := range md {
		for _, value := range values {
			size += fieldSize(key, len(value))
		}
	}
	return size
}

func fieldSize(key string, length int) int {
	if strings.HasSuffix(key, "-bin") {
		length = base64.RawStdEncoding.EncodedLen(length)
	}
	return len(key) + length + fieldCost
}

// checkFields returns the error with which an HTTP/2 client would reject a response's metadata.
func checkFields(md metadata.MD) error {
	for key, values := range md {
		if isReserved(key) || len(values) == 0 {
			continue
		}
		if !httpguts.ValidHeaderFieldName(key) || key != strings.ToLower(key) {
			return fmt.Errorf("invalid header field name %q", key)
		}
		for _, value := range values {
			if !strings.HasSuffix(key, "-bin") && !httpguts.ValidHeaderFieldValue(value) {
				return fmt.Errorf("invalid header field value for %q", key)
			}
		}
	}
	return nil
}
