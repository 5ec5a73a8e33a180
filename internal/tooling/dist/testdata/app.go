package main

import (
	"context"
	"fmt"
	"log"

	"github.com/goplugin/goplugin/discovery"

	greetv1 "example.com/hello/gen/greet/v1"
	"example.com/hello/gen/greet/v1/greetv1plugin"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	lock, err := discovery.ReadLock("goplugin.lock")
	if err != nil {
		return err
	}
	finder := discovery.Finder{Prefix: "hello-", Dirs: []string{"plugins"}, Lock: lock}
	found, err := finder.Find("greeter", "")
	if err != nil {
		return err
	}
	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, found.Path, found.Confine(nil))
	if err != nil {
		return err
	}
	defer plugin.Close()

	reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Grace"})
	if err != nil {
		return err
	}
	fmt.Println(found.Version, "says:", reply.GetGreeting())
	return nil
}
