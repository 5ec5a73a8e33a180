package goplugintest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

var (
	programs = map[string]goplugintest.Program{
		"in process": goplugintest.InProcess(greetv1plugin.BindGreeter(greeter{})),
		"subprocess": goplugintest.Subprocess("greeter"),
	}
	failOnShutdown = goplugin.OnShutdown(func(context.Context) error { return errors.New("lost the journal") })
)

type greeter struct{}

func (greeter) Greet(ctx context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	switch req.GetName() {
	case "secret":
		secrets, err := secretsv1plugin.DispenseSecrets(goplugin.Host(ctx))
		if err != nil {
			return nil, err
		}
		secret, err := secrets.Get(ctx, &secretsv1.GetRequest{Name: "name"})
		if err != nil {
			return nil, err
		}
		req.Name = secret.GetValue()
	case "log":
		slog.Debug("greeting somebody")
	case "exit":
		os.Exit(7)
	}
	return &greetv1.GreetResponse{Greeting: "Hello, " + req.GetName() + "!"}, nil
}

// fakeTB records what would fail a test.
type fakeTB struct {
	testing.TB
	mu       sync.Mutex
	failures []string
	output   strings.Builder
	cleanups []func()
}

// simulate runs a test to its end, cleanups included.
func simulate(test func(testing.TB)) *fakeTB {
	fake := new(fakeTB)
	var running sync.WaitGroup
	running.Go(func() {
		defer fake.finish()
		test(fake)
	})
	running.Wait()
	return fake
}

func (f *fakeTB) finish() {
	for _, cleanup := range slices.Backward(f.cleanups) {
		cleanup()
	}
}

func (f *fakeTB) Helper()                  {}
func (f *fakeTB) Context() context.Context { return context.Background() }
func (f *fakeTB) Cleanup(cleanup func())   { f.cleanups = append(f.cleanups, cleanup) }
func (f *fakeTB) Output() io.Writer        { return f }

func (f *fakeTB) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.output.Write(p)
}

func (f *fakeTB) Errorf(format string, args ...any) {
	f.failures = append(f.failures, fmt.Sprintf(format, args...))
}

func (f *fakeTB) Fatalf(format string, args ...any) {
	f.Errorf(format, args...)
	runtime.Goexit()
}

func (f *fakeTB) TempDir() string {
	dir, err := os.MkdirTemp("", "goplugintest")
	if err != nil {
		panic(err)
	}
	f.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
