// The sandbox host lets its plugin read one directory, and shows that the file beside it is out of reach.
//
//	go build -o bin/sandbox/ ./examples/sandbox/...
//	bin/sandbox/host bin/sandbox/plugin examples/sandbox/data/greetings
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: host PATH-TO-PLUGIN GREETINGS-DIRECTORY")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path, greetings string) error {
	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, path,
		goplugin.WithEnv("GREETINGS="+greetings),
		sandbox.With(sandbox.Policy{
			Read:   []string{greetings},
			Memory: 256 << 20,
		}),
	)
	if err != nil {
		return err
	}
	defer plugin.Close()

	for _, name := range []string{"ada", "../secret"} {
		if reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: name}); err != nil {
			fmt.Printf("%s: failed: %v\n", name, err)
		} else {
			fmt.Printf("%s: %s", name, reply.GetGreeting())
		}
	}
	return nil
}
