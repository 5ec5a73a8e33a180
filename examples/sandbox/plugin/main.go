// This greeter keeps each person's greeting in a file, and trusts the name that it is given a little too much.
package main

import (
	"context"
	"os"
	"path/filepath"

	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
)

type greeter struct{ dir string }

func (g greeter) Greet(_ context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	greeting, err := os.ReadFile(filepath.Join(g.dir, req.GetName()))
	if err != nil {
		return nil, err
	}
	return &greetv1.GreetResponse{Greeting: string(greeting)}, nil
}

func main() { greetv1plugin.ServeGreeter(greeter{dir: os.Getenv("GREETINGS")}) }
