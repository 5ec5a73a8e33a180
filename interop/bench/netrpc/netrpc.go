// Package netrpc is the benchmark's glue for hashicorp/go-plugin's default protocol, net/rpc.
package netrpc

import (
	"net/rpc"

	"github.com/hashicorp/go-plugin"
)

// Handshake is the same on both sides.
var Handshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "BENCH", MagicCookieValue: "netrpc"}

// Plugins is the set that both sides use. A host dispenses an *rpc.Client.
var Plugins = plugin.PluginSet{"bench": glue{}}

type glue struct{}

func (glue) Server(*plugin.MuxBroker) (any, error)                  { return Server{}, nil }
func (glue) Client(_ *plugin.MuxBroker, c *rpc.Client) (any, error) { return c, nil }

// Server is what the plugin serves.
type Server struct{}

// Echo answers with its request.
func (Server) Echo(request []byte, response *[]byte) error {
	*response = request
	return nil
}
