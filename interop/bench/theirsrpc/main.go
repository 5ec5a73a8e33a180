// The benchmark's plugin on hashicorp/go-plugin, with that library's defaults.
package main

import (
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/interop/bench/netrpc"
)

func main() {
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: netrpc.Handshake, Plugins: netrpc.Plugins})
}
