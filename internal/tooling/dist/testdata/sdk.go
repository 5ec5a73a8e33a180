// Package sdk stands for a library that is built on goplugin.
package sdk

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
)

// Main launches the program again as a plugin, and calls it.
func Main() {
	if len(os.Args) > 1 {
		greetv1plugin.ServeGreeter(greeter{})
		return
	}
	client, plugin, err := greetv1plugin.LaunchGreeter(context.Background(), os.Args[0], goplugin.WithArgs("serve"))
	if err != nil {
		log.Fatal(err)
	}
	defer plugin.Close()
	reply, err := client.Greet(context.Background(), &greetv1.GreetRequest{Name: "Ada"})
	if err != nil {
		log.Print(err)
	}
	fmt.Println(reply.GetGreeting())
}

type greeter struct{}

func (greeter) Greet(_ context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	return &greetv1.GreetResponse{Greeting: "Hello, " + req.GetName() + "!"}, nil
}
