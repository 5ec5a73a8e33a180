package goplugin

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// endpoint is the part of a host or a plugin that outlasts any one process on the other side.
type endpoint struct {
	*commonConfig
	interceptors
	handles *broker.Table[shared]
}

func newEndpoint(config *commonConfig, target string) *endpoint {
	return &endpoint{commonConfig: config, interceptors: chainMiddleware(config.middleware, target), handles: broker.NewTable[shared]()}
}

func (e *endpoint) transport() transport.Config {
	return transport.Config{MaxMessage: cmp.Or(e.maxMessage, defaultMaxMessage), ClientStats: e.clientStats, ServerStats: e.serverStats}
}

func (e *endpoint) introduce(services *serviceSet) *wire.Hello {
	return &wire.Hello{
		Name: clip(e.ownName(), maxPanicText), Version: e.version, Features: e.features,
		Services: services.describe(), HandleOwner: e.handles.Owner(), MaxMessageSize: uint64(e.transport().MaxMessage),
	}
}

func pluginName(path string) string { return strings.TrimSuffix(filepath.Base(path), ".exe") }
