package interop_test

// The recipe in docs/migrating.md for a host whose released plugins speak net/rpc, and tests that run it.

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"os/exec"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// sayer is the host's own interface, which hides the library that reached the plugin.
type sayer func(ctx context.Context, text string) (string, error)

// oldProtocol is the released plugins' handshake. The gRPC plugins have a later version.
var oldProtocol = echoAt(0)

func open(ctx context.Context, path string) (sayer, io.Closer, error) {
	client, p, err := echov1plugin.LaunchEcho(ctx, path, goplugin.Accept(oldProtocol), goplugin.WithInheritedEnv())
	if errors.Is(err, goplugin.ErrNetRPC) {
		return openWithGoPlugin(path) // The host's existing code.
	} else if err != nil {
		return nil, nil, err
	}
	return sayerOf(client), p, nil
}

func sayerOf(client echov1plugin.Echo) sayer {
	return func(ctx context.Context, text string) (string, error) {
		reply, err := client.Say(ctx, &echov1.Note{Text: text})
		return reply.GetText(), err
	}
}

var oldHandshake = plugin.HandshakeConfig{
	ProtocolVersion: uint(oldProtocol.Version), MagicCookieKey: oldProtocol.CookieKey, MagicCookieValue: oldProtocol.CookieValue,
}

// netRPCEcho is both the net/rpc service and its plugin.Plugin.
type netRPCEcho struct{}

func (netRPCEcho) Say(text string, reply *string) error {
	*reply = "net/rpc: " + text
	return nil
}

func (e netRPCEcho) Server(*plugin.MuxBroker) (any, error) { return e, nil }

func (netRPCEcho) Client(_ *plugin.MuxBroker, client *rpc.Client) (any, error) {
	return sayer(func(_ context.Context, text string) (reply string, err error) {
		err = client.Call("Plugin.Say", text, &reply)
		return reply, err
	}), nil
}

func serveNetRPC() {
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: oldHandshake, Plugins: plugin.PluginSet{"echo": netRPCEcho{}}})
}

type killer struct{ *plugin.Client }

func (k killer) Close() error {
	k.Kill()
	return nil
}

func openWithGoPlugin(path string) (sayer, io.Closer, error) {
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: oldHandshake, Plugins: plugin.PluginSet{"echo": netRPCEcho{}}, Cmd: exec.Command(path), Logger: hclog.NewNullLogger(),
	})
	conn, err := client.Client()
	var dispensed any
	if err == nil {
		dispensed, err = conn.Dispense("echo")
	}
	if err != nil {
		client.Kill()
		return nil, nil, err
	}
	return dispensed.(sayer), killer{client}, nil
}

func TestFallBackOnNetRPC(t *testing.T) {
	harness.Sandbox(t)
	for r, prefix := range map[role]string{theirNetRPCPlugin: "net/rpc: ", ourPlugin: "", theirPlugin: ""} {
		t.Setenv(roleVariable, string(r))
		say, closer, err := open(t.Context(), harness.Self(t))
		harness.Must(t, err)
		reply, err := say(t.Context(), "hello")
		harness.Must(t, err)
		harness.Equal(t, "the reply of "+string(r), reply, prefix+"hello")

		// gob carries any bytes in a string, and protobuf does not.
		if reply, err = say(t.Context(), "caf\xe9"); r == theirNetRPCPlugin {
			harness.Equal(t, "the reply in Latin-1", reply, prefix+"caf\xe9")
		} else {
			harness.Fails(t, err, "invalid UTF-8")
		}
		harness.Must(t, closer.Close())
	}
}

func TestNetRPCAtAVersionThatIsNotAccepted(t *testing.T) {
	harness.Sandbox(t)
	_, _, err := echov1plugin.LaunchEcho(t.Context(), harness.Self(t), goplugin.WithEnv(theirNetRPCPlugin.env()))
	if _, ok := errors.AsType[*goplugin.VersionError](err); !ok {
		t.Errorf("the launch failed with %v, want a VersionError", err)
	}
}
