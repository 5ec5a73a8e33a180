// The greeter host calls its plugin, crashes it, and carries on.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: host PATH-TO-PLUGIN")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string) error {
	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, path,
		goplugin.WithRestart(goplugin.RestartPolicy{}),
		goplugin.WithLogger(slog.New(slog.DiscardHandler)), // The CrashError below already quotes the plugin's output.
	)
	if err != nil {
		return err
	}
	defer plugin.Close()

	for _, name := range []string{"Ada", "", "Grace"} {
		fmt.Printf("Greet(%q)\n", name)
		reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: name})
		if crash, ok := errors.AsType[*goplugin.CrashError](err); ok {
			fmt.Printf("  %v\n  The host is fine, and carries on.\n", crash)
			continue
		} else if err != nil {
			return err
		}
		fmt.Printf("  %s (from pid %d)\n", reply.GetGreeting(), plugin.PID())
	}
	return nil
}
