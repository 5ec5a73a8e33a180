// The greeter plugin. It has a bug on purpose, for the host to survive.
package main

import (
	"context"

	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
)

func main() { greetv1plugin.ServeGreeter(greeter{}) }

type greeter struct{}

func (greeter) Greet(ctx context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	if req.GetName() == "" {
		// A panic in the handler itself would fail only this call. A panic on another goroutine ends the process.
		go func() { panic("nobody to greet") }()
		<-ctx.Done()
	}
	return &greetv1.GreetResponse{Greeting: "Hello, " + req.GetName() + "!"}, nil
}
