package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/examples/wrap/search/searchplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/cli"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestMain(m *testing.M) {
	greeter := greetv1plugin.BindGreeter(secretGreeter{})
	preset := func(name goplugin.Preset, version int) func() {
		protocol, _ := probe.Preset(string(name))
		protocol.Version = version
		return func() { goplugin.Serve(greeter.At(protocol)) }
	}
	goplugintest.Main(m, map[string]func(){
		"echo": func() {
			second := probev1plugin.ProbeSpec.Protocol
			second.Version = 2
			goplugin.Serve(probev1plugin.BindProbe(echo{}), greeter.At(second), goplugin.WithInfo("echo", "1.4.0"), goplugin.WithFeatures("loud"))
		},
		"wrapped": func() { searchplugin.ServeFinder(partialFinder{}) },
		"needy": func() {
			goplugin.Serve(greeter, goplugin.RequireHostService(secretsv1plugin.SecretsSpec), goplugin.OnStart(func(ctx context.Context) (err error) {
				if os.Getenv("EAGER") != "" {
					_, err = secretGreeter{}.Greet(ctx, nil)
				}
				return err
			}))
		},
		"forger": func() {
			goplugin.Serve(probev1plugin.BindProbe(echo{}), goplugin.WithInfo("forger", "1.0\nfeatures: trusted\u009b2J"))
		},
		"two-families": func() {
			other := goplugin.Protocol{Family: "other", CookieKey: "OTHER", CookieValue: "other", Version: 1}
			goplugin.Serve(greeter, probev1plugin.BindProbe(echo{}).At(other))
		},
		"odd":      serveOdd,
		"extended": func() { new(extended).main() },
		"unreflective": func() {
			none := goplugin.BindGRPC(func(registrar grpc.ServiceRegistrar) {
				grpc_reflection_v1.RegisterServerReflectionServer(registrar, grpc_reflection_v1.UnimplementedServerReflectionServer{})
			})
			goplugin.Serve(greeter, none, goplugin.RequireHostService(secretsv1plugin.SecretsSpec))
		},
		"own-terraform":        preset(goplugin.PresetTerraform, 6),
		"own-pulumi":           preset(goplugin.PresetPulumi, 1),
		"foreign":              func() { foreign{cookieKey: "KV", cookieValue: "hello", versions: []int{2, 3}}.main() },
		"far":                  func() { foreign{cookieKey: "KV", cookieValue: "hello", versions: []int{20240101}}.main() },
		"terraform-provider-x": func() { terraformProvider.main() },
		"terraform-provider-old": func() {
			old := terraformProvider
			old.versions, old.netRPC = []int{4, 5}, []int{4}
			old.main()
		},
		"mixed": func() {
			foreign{cookieKey: "KV", cookieValue: "hello", versions: []int{1, 2, 3}, netRPC: []int{2}}.main()
		},
		"pulumi-resource-x": func() { foreign{pulumi: true}.main() },
	})
}

type result struct {
	status         int
	stdout, stderr string
}

func run(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status := cli.Run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

// want checks the status, and that each part is somewhere in the output.
func (r result) want(t *testing.T, status int, parts ...string) result {
	t.Helper()
	if r.status != status {
		t.Fatalf("exit status %d, want %d\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	for _, part := range parts {
		if !strings.Contains(r.stdout+r.stderr, part) {
			t.Errorf("the output lacks %q:\n%s%s", part, r.stdout, r.stderr)
		}
	}
	return r
}

func (r result) wantStdout(t *testing.T, want string) {
	t.Helper()
	if r.want(t, 0); r.stdout != want {
		t.Errorf("stdout:\n%s\nwant:\n%s", r.stdout, want)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// secretGreeter greets whoever its host names.
type secretGreeter struct{}

func (secretGreeter) Greet(ctx context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	if req.GetName() != "" {
		return &greetv1.GreetResponse{Greeting: "Hello, " + req.GetName()}, nil
	}
	secrets, err := secretsv1plugin.DispenseSecrets(goplugin.Host(ctx))
	if err != nil {
		return nil, err
	}
	secret, err := secrets.Get(ctx, &secretsv1.GetRequest{Name: "name"})
	return &greetv1.GreetResponse{Greeting: "Hello, " + secret.GetValue()}, err
}

type (
	echo struct {
		probev1plugin.UnimplementedProbe
	}
	message = probev1.Message
)

func (echo) Do(ctx context.Context, req *message) (*message, error) {
	switch req.GetOp() {
	case "fail":
		failure, err := status.New(codes.NotFound, "no such \x1b[2Jthing").WithDetails(&errdetails.ErrorInfo{Reason: "GONE"}, &message{Text: "own"})
		return nil, errors.Join(failure.Err(), err)
	case "panic":
		panic("oops")
	case "exit":
		os.Exit(9)
	case "remember":
		return &message{}, os.Setenv("GIVEN", req.GetText())
	case "env":
		return &message{Text: os.Getenv(req.GetText())}, nil
	case "hang":
		<-ctx.Done()
		return nil, ctx.Err()
	case "context":
		slog.Debug("looking around")
		return &message{Text: fmt.Sprint(os.Args[1:], metadata.ValueFromIncomingContext(ctx, "who"), os.Getenv("GIVEN"), "/", os.Getenv("KEPT"))}, nil
	}
	return req, nil
}

func (echo) Down(_ context.Context, req *message, send func(*message) error) error {
	for i := range req.GetNumber() {
		if err := send(&message{Number: i + 1}); err != nil {
			return err
		}
	}
	if req.GetOp() == "fail" {
		return status.Error(codes.DataLoss, "the rest is lost")
	}
	return nil
}

func (e echo) Up(ctx context.Context, recv func() (*message, error)) (*message, error) {
	all := new(message)
	return all, e.Both(ctx, recv, func(m *message) error {
		all.Text += m.GetText()
		return nil
	})
}

func (echo) Both(_ context.Context, recv func() (*message, error), send func(*message) error) error {
	for {
		m, err := recv()
		if errors.Is(err, io.EOF) || m.GetOp() == "stop" {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(m); err != nil {
			return err
		}
	}
}
