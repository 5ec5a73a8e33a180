package wrap

import (
	"log/slog"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// The peer of each function here is nil on an ordinary gRPC connection.

func errorCodec(peer *conn.Peer) fault.Codec {
	if peer == nil {
		return fault.Codec{}
	}
	return peer.Endpoint().Config().Errors
}

// callFailed reports an error that its call has no way to return.
func callFailed(peer *conn.Peer, method string, err error) {
	if peer == nil || peer.Endpoint().Config().CallFailed == nil {
		slog.Error(bridge.CallFailedMessage, "method", method, "error", err)
		return
	}
	peer.Endpoint().Config().CallFailed(method, err)
}

// chunkSize is the most bytes that one read should ask for.
func chunkSize(peer *conn.Peer) int {
	if peer == nil {
		return conn.MaxChunk
	}
	return peer.Latest().ChunkSize()
}
