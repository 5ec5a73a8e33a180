package confine

import (
	"context"
	"net"

	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// unconfined is what BestEffort runs on a system that can enforce nothing.
type unconfined struct{ *process.Process }

// StartUnconfined starts an ordinary process, for a caller that handles both kinds.
func StartUnconfined(config process.Config) (runner.ConfinedChild, error) {
	started, err := process.Start(config)
	if err != nil {
		return nil, err
	}
	return unconfined{started}, nil
}

func (unconfined) Release() {}

func (unconfined) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return transport.Dial(ctx, network, address)
}
