package pluginset_test

import (
	"context"
	"encoding/json"
	"log"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

func ExampleSet_Start() {
	ctx := context.Background()
	set, err := pluginset.Open(ctx, pluginset.Config[greetv1plugin.Greeter]{
		Finder:   discovery.Finder{Prefix: "acme-", Dirs: []string{"plugins"}},
		LockFile: "goplugin.lock",
		Launch:   greetv1plugin.LaunchGreeter,
	})
	if err != nil {
		log.Print(err)
		return
	}
	defer func() {
		if err := set.Close(); err != nil {
			log.Print(err)
		}
	}()

	// Each process of the instance runs this before it takes a call.
	configure := func(context.Context, goplugin.Peer) error {
		return nil // Dispense a client from the peer here, and call your interface's own Configure.
	}
	greeter, err := set.Start(ctx, pluginset.Instance{
		Name: "french", Plugin: "greeter", Config: json.RawMessage(`{"phrases": "/etc/phrases/fr"}`), Replicas: 2,
		Options: []goplugin.LaunchOption{goplugin.WithStartHook(configure)},
	})
	if err != nil {
		log.Print(err)
		return
	}
	log.Print(greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Ada"}))
}
