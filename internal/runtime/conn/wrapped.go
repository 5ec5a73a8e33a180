package conn

import (
	"log/slog"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// This file has what package wrap needs from a peer, and package goplugin does not export.

// CallFailedMessage is what is logged for a failed call that has no way to return its error.
const CallFailedMessage = "a call failed, and its method has no error result, so it returned zero values"

// Errors returns this side's codec. A nil peer has the zero codec.
func (p *Peer) Errors() fault.Codec {
	if p == nil {
		return fault.Codec{}
	}
	return p.endpoint.config.Errors
}

// CallFailed reports an error that its call has no way to return. The peer may be nil.
func (p *Peer) CallFailed(method string, err error) {
	if p == nil || p.endpoint.config.CallFailed == nil {
		slog.Error(CallFailedMessage, "method", method, "error", err)
		return
	}
	p.endpoint.config.CallFailed(method, err)
}

// ChunkSize is the most bytes that one read should ask for. The peer may be nil.
func (p *Peer) ChunkSize() int {
	if p == nil {
		return maxChunk
	}
	return p.route.Latest().ChunkSize()
}

// Reaches reports whether a handle is from the process that this peer's calls go to.
func (p *Peer) Reaches(handle Handle) bool {
	return p.route.Latest().Hello().GetHandleOwner() == handle.GetOwner()
}
