// The benchmark's plugin that logs through hclog, on hashicorp/go-plugin with its defaults.
package main

import (
	"errors"
	"net/rpc"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
)

// records is how many records a call logs.
const records = 1000

func main() {
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Info, Output: os.Stderr, JSONFormat: true})
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{MagicCookieKey: "BENCH", MagicCookieValue: "hclogger"},
		Plugins:         plugin.PluginSet{"bench": glue{logger}},
	})
}

type glue struct{ logger hclog.Logger }

func (g glue) Server(*plugin.MuxBroker) (any, error) { return server(g), nil }

func (glue) Client(*plugin.MuxBroker, *rpc.Client) (any, error) { return nil, errors.ErrUnsupported }

type server struct{ logger hclog.Logger }

// Echo returns the request.
func (server) Echo(req []byte, reply *[]byte) error {
	*reply = req
	return nil
}

// Log logs records that quote the request.
func (s server) Log(req []byte, reply *[]byte) error {
	text := string(req)
	for i := range records {
		s.logger.Info("copied a file", "number", i, "cached", true, "detail", text)
	}
	return s.Echo(req, reply)
}
