package goplugin

import "github.com/goplugin/goplugin/internal/runtime/lane"

// Lanes returns the lanes to a peer's latest process, or nil.
func Lanes(peer Peer) *lane.Pool { return peer.connection().Latest().Lanes() }
