// The benchmark's plugin that logs through hclog, on hashicorp/go-plugin with its defaults.
package main

import (
	"errors"
	"net/rpc"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/interop/bench/netrpc"
)

// records is how many records a call logs.
const records = 1000

func main() {
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Info, Output: os.Stderr, JSONFormat: true})
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: netrpc.Handshake,
		Plugins:         plugin.PluginSet{"bench": glue{logger}},
	})
}

type glue struct{ logger hclog.Logger }

func (g glue) Server(*plugin.MuxBroker) (any, error) { return server(g), nil }

func (glue) Client(*plugin.MuxBroker, *rpc.Client) (any, error) { return nil, errors.ErrUnsupported }

type server struct{ logger hclog.Logger }

// Echo logs records that quote the request.
//
//nolint:unparam // net/rpc serves only methods that return an error.
func (s server) Echo(req []byte, reply *[]byte) error {
	text := string(req)
	for i := range records {
		s.logger.Info("copied a file", "number", i, "cached", true, "detail", text)
	}
	*reply = req
	return nil
}
