package main

import (
	"context"

	"example.com/hello/greetv1"
	"example.com/hello/greetv1/greetv1plugin"
)

type greeter struct{}

func (greeter) Greet(_ context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	return &greetv1.GreetResponse{Greeting: "Hello, " + req.GetName() + "!"}, nil
}

func main() { greetv1plugin.ServeGreeter(greeter{}) }
