package goplugintest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

// The tests in this file are the snippets of docs/plugin.md.

func TestMain(m *testing.M) {
	goplugintest.Main(m, map[string]func(){
		"greeter": func() { greetv1plugin.ServeGreeter(greeter{}) },
		"unclean": func() { greetv1plugin.ServeGreeter(greeter{}, failOnShutdown) },
	})
}

func TestGreet(t *testing.T) {
	program := goplugintest.InProcess(greetv1plugin.BindGreeter(greeter{}))
	client, _ := goplugintest.Launch(t, greetv1plugin.GreeterSpec, program)

	reply, err := client.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	if err != nil || reply.GetGreeting() != "Hello, Ada!" {
		t.Errorf("Greet = %v, %v; want a greeting for Ada", reply, err)
	}
}

func TestHostService(t *testing.T) {
	for name, program := range programs {
		t.Run(name, func(t *testing.T) {
			client, _ := goplugintest.Launch(t, greetv1plugin.GreeterSpec, program,
				goplugin.WithHostServices(secretsv1plugin.BindSecrets(fakeSecrets{"name": "Grace"})),
			)
			reply, err := client.Greet(t.Context(), &greetv1.GreetRequest{Name: "secret"})
			if err != nil || reply.GetGreeting() != "Hello, Grace!" {
				t.Errorf("Greet = %v, %v; want a greeting for Grace", reply, err)
			}
		})
	}
}

func TestSurvivesCrash(t *testing.T) {
	client, plugin := goplugintest.Launch(t, greetv1plugin.GreeterSpec, goplugintest.Subprocess("greeter"))
	plugin.Crash()

	_, err := client.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	if _, ok := errors.AsType[*goplugin.CrashError](err); !ok {
		t.Errorf("Greet = %v, want a CrashError", err)
	}
}

func TestHost(t *testing.T) {
	path := goplugintest.Executable(t, "greeter")
	if got, err := runHost(t.Context(), path); err != nil || got != "Hello, Ada!" {
		t.Errorf("runHost = %q, %v; want a greeting for Ada", got, err)
	}
}

func runHost(ctx context.Context, path string) (string, error) {
	client, plugin, err := greetv1plugin.LaunchGreeter(ctx, path)
	if err != nil {
		return "", err
	}
	reply, err := client.Greet(ctx, &greetv1.GreetRequest{Name: "Ada"})
	return reply.GetGreeting(), errors.Join(err, plugin.Close())
}

type fakeSecrets map[string]string

func (s fakeSecrets) Get(_ context.Context, req *secretsv1.GetRequest) (*secretsv1.GetResponse, error) {
	return &secretsv1.GetResponse{Value: s[req.GetName()]}, nil
}
