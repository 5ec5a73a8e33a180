// The benchmark's plugin for records. It is wrapped, or with any argument, on go-plugin's net/rpc.
package main

import (
	"net/rpc"
	"os"

	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/interop/bench/ledger"
	"github.com/goplugin/goplugin/interop/bench/ledger/ledgerplugin"
	"github.com/goplugin/goplugin/interop/bench/netrpc"
)

func main() {
	stored := store(ledger.Make(1000))
	if len(os.Args) == 1 {
		ledgerplugin.ServeStore(stored)
		return
	}
	plugins := plugin.PluginSet{"bench": glue{stored}}
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: netrpc.Handshake, Plugins: plugins})
}

// store answers with records of its own. To echo would flatter wrap, whose caller need not decode
// a result that is one of its arguments.
type store []ledger.Record

func (s store) Swap(given []ledger.Record) ([]ledger.Record, error) { return s[:len(given)], nil }

type glue struct{ store store }

func (g glue) Server(*plugin.MuxBroker) (any, error) { return &Server{g.store}, nil }

func (glue) Client(_ *plugin.MuxBroker, client *rpc.Client) (any, error) { return client, nil }

// Server is exported for net/rpc.
type Server struct{ store store }

// Swap is the method as net/rpc has it.
func (s *Server) Swap(given []ledger.Record, reply *[]ledger.Record) (err error) {
	*reply, err = s.store.Swap(given)
	return err
}
