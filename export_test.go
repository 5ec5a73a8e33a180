package goplugin

import (
	"context"

	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Lanes returns the lanes to a peer's latest process, or nil.
func Lanes(peer Peer) *lane.Pool { return peer.connection().Latest().Lanes() }

// WarmLane tries to open a lane to a host, with calls that none of the host's code sees. It gives up
// after a while, since the host may have no room for one.
func WarmLane(ctx context.Context, host Peer) error {
	pool := Lanes(host)
	for i := 0; pool != nil && i < 100; i++ {
		if idle, _ := pool.Stats(); idle > 0 {
			break
		}
		if err := host.connection().InvokeOwn(ctx, wire.MethodClose, new(wire.HandleRequest), new(wire.HandleResponse)); err != nil {
			return err
		}
	}
	return nil
}
