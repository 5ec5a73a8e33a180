package interop_test

// The snippets of docs/migrating.md, the steps in docs/host.md for outliving a host, and tests that
// run them.

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

var protocol = goplugin.Protocol{
	Family:      "echo",            // for messages only
	Version:     1,                 // ProtocolVersion
	CookieKey:   "GOPLUGIN_COOKIE", // MagicCookieKey
	CookieValue: "echo",            // MagicCookieValue
}

func serveInPlace(server echov1.EchoServer) {
	goplugin.Serve(goplugin.BindGRPC(func(r grpc.ServiceRegistrar) {
		echov1.RegisterEchoServer(r, server)
	}).At(protocol))
}

func callInPlace(ctx context.Context, path string, note *echov1.Note) (*echov1.Note, error) {
	p, err := goplugin.Launch(ctx, path, goplugin.Accept(protocol), goplugin.WithInheritedEnv())
	if err != nil {
		return nil, err
	}
	defer p.Close()
	client := echov1.NewEchoClient(p)
	return client.Say(ctx, note)
}

func TestMigrateOneSideAtATime(t *testing.T) {
	harness.Sandbox(t)
	checkEveryKind(t, dispense[theirClient](t, newTheirHost(t, ourStubPlugin).Client))

	t.Setenv(roleVariable, string(theirPlugin))
	reply, err := callInPlace(t.Context(), harness.Self(t), &echov1.Note{Op: "name"})
	harness.Must(t, err)
	harness.Equal(t, "name", reply.GetText(), "version 1")
}

func launchAndSave(ctx context.Context, path, file string) error {
	p, err := goplugin.Launch(ctx, path, goplugin.Accept(protocol), goplugin.WithInheritedEnv(),
		goplugin.WithOutliveHost())
	if err != nil {
		return err
	}
	details, err := p.AttachDetails()
	if err == nil {
		err = os.WriteFile(file, []byte(details), 0o600)
	}
	if err != nil {
		return errors.Join(err, p.Close())
	}
	return p.Detach()
}

func resume(ctx context.Context, path, file string) (*goplugin.Plugin, error) {
	details, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return goplugin.Launch(ctx, path, goplugin.Accept(protocol), goplugin.WithAttach(string(details)))
}

func TestSaveAndResume(t *testing.T) {
	sandbox := harness.Sandbox(t)
	t.Setenv(roleVariable, string(ourPlugin))
	file := filepath.Join(t.TempDir(), "details")
	harness.Must(t, launchAndSave(t.Context(), harness.Self(t), file))

	p, err := resume(t.Context(), "/nowhere/echo", file)
	harness.Must(t, err)
	checkEveryKind(t, newStubClient(p))
	harness.Must(t, p.Close())
	harness.AwaitEmpty(t, sandbox)
}
