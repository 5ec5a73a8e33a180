package main

import (
	"context"
	"fmt"
	"log"

	"example.com/hello/greetv1"
	"example.com/hello/greetv1/greetv1plugin"
)

func main() {
	ctx := context.Background()
	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, "bin/plugin")
	if err != nil {
		log.Fatal(err)
	}
	defer plugin.Close()

	reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Ada"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.GetGreeting())
}
