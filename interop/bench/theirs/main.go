// The benchmark's plugin on hashicorp/go-plugin.
package main

import (
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/interop/bench/stock"
)

func main() {
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: stock.Handshake, Plugins: stock.Plugins, GRPCServer: plugin.DefaultGRPCServer})
}
