package interop_test

// The snippets of docs/migrating.md for a host whose released plugins speak net/rpc, and tests that
// run them.

import (
	"context"
	"errors"
	"net/rpc"
	"os/exec"
	"testing"

	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// oldHandshake is that of the released plugins. The gRPC plugins have a later version.
var oldHandshake = plugin.HandshakeConfig{MagicCookieKey: protocol.CookieKey, MagicCookieValue: protocol.CookieValue}

var oldPlugins = plugin.PluginSet{"echo": netRPCEcho{}}

// netRPCEcho is both the net/rpc service and its plugin.Plugin.
type netRPCEcho struct{}

func (netRPCEcho) Say(text string, reply *string) error {
	*reply = "net/rpc: " + text
	return nil
}

func (e netRPCEcho) Server(*plugin.MuxBroker) (any, error) { return e, nil }

func (netRPCEcho) Client(_ *plugin.MuxBroker, client *rpc.Client) (any, error) {
	return oldEcho{client}, nil
}

// oldEcho is the host's existing stub.
type oldEcho struct{ client *rpc.Client }

func (e oldEcho) Say(text string) (reply string, err error) {
	err = e.client.Call("Plugin.Say", text, &reply)
	return reply, err
}

func serveNetRPC() {
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: oldHandshake, Plugins: oldPlugins})
}

func launchEither(ctx context.Context, path string, opts ...goplugin.LaunchOption) (*goplugin.Plugin, error) {
	opts = append(opts, goplugin.Accept(echov1plugin.EchoSpec))
	p, err := hashicorp.Launch(ctx, path, oldHandshake, oldPlugins, opts...)
	return p, err
}

func sayOverNetRPC(ctx context.Context, p *goplugin.Plugin, text string) (string, error) {
	stub, err := hashicorp.Dispense[oldEcho](ctx, p, "echo")
	if err != nil {
		return "", err
	}
	return stub.Say(text)
}

func sayToEither(ctx context.Context, p *goplugin.Plugin, text string) (string, error) {
	client, err := echov1plugin.DispenseEcho(p)
	if errors.Is(err, goplugin.ErrNetRPC) {
		return sayOverNetRPC(ctx, p, text)
	} else if err != nil {
		return "", err
	}
	reply, err := client.Say(ctx, &echov1.Note{Text: text})
	return reply.GetText(), err
}

func TestHostWithBothProtocols(t *testing.T) {
	harness.Sandbox(t)
	for r, prefix := range map[role]string{theirNetRPCPlugin: "net/rpc: ", ourPlugin: "", theirPlugin: ""} {
		starts := 0
		count := goplugin.WithCommand(func(*exec.Cmd) error {
			starts++
			return nil
		})
		p, err := launchEither(t.Context(), harness.Self(t), goplugin.WithEnv(r.env()), count)
		harness.Must(t, err)
		reply, err := sayToEither(t.Context(), p, "hello")
		harness.Must(t, err)
		harness.Equal(t, "the reply of "+string(r), reply, prefix+"hello")
		harness.Equal(t, "starts", starts, 1)

		// gob carries any bytes in a string, and protobuf does not.
		reply, err = sayToEither(t.Context(), p, "caf\xe9")
		if r == theirNetRPCPlugin {
			harness.Equal(t, "the reply in Latin-1", reply, prefix+"caf\xe9")
		} else {
			harness.Fails(t, err, "invalid UTF-8")
			_, err = sayOverNetRPC(t.Context(), p, "")
			harness.Is(t, "a net/rpc stub for a gRPC plugin", err, errors.ErrUnsupported)
		}
		harness.Must(t, p.Close())
	}
}

func TestNetRPCWithoutPackageHashicorp(t *testing.T) {
	harness.Sandbox(t)
	env := goplugin.WithEnv(theirNetRPCPlugin.env())
	_, _, err := echov1plugin.LaunchEcho(t.Context(), harness.Self(t), env)
	if _, ok := errors.AsType[*goplugin.VersionError](err); !ok {
		t.Errorf("at a version that is not accepted, the launch failed with %v, want a VersionError", err)
	}
	_, _, err = echov1plugin.LaunchEcho(t.Context(), harness.Self(t), env, goplugin.Accept(echoAt(0)))
	harness.Is(t, "at an accepted version", err, goplugin.ErrNetRPC)
	harness.Fails(t, err, "hashicorp.Launch")
}
