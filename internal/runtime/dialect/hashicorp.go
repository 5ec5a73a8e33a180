package dialect

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// hashicorp is hashicorp/go-plugin's protocol. That library leaves it to each
// program to say how a host finds a running plugin, so other dialects embed this one and add that.
type hashicorp struct{}

func (hashicorp) Traits() Traits {
	return Traits{Negotiates: true, PrivateSockets: true, SideServices: true, ReadsLogs: true}
}

func (hashicorp) Offer(o Offer) (args, env []string) {
	set := func(key, value string) {
		if value != "" {
			env = append(env, key+"="+value)
		}
	}
	set(o.Protocol.CookieKey, o.Protocol.CookieValue)
	set(handshake.EnvVersions, handshake.FormatVersions(o.Versions))
	set(handshake.EnvSocketDir, o.SocketDir)
	set(handshake.EnvSocketGroup, o.SocketGroup)
	// hashicorp/go-plugin's hosts always send a range of ports, and plugins in other languages may count on it.
	set(handshake.EnvMinPort, "10000")
	set(handshake.EnvMaxPort, "25000")
	set(handshake.EnvClientCert, o.certificatePEM())
	return nil, env
}

func (o Offer) certificatePEM() string {
	if o.Certificate == nil {
		return ""
	}
	return mtls.EncodePEM(o.Certificate)
}

func (hashicorp) ParseHandshake(text string) (handshake.Line, error) { return handshake.Parse(text) }

func (hashicorp) Attach(context.Context, Plugin) error { return nil }

func (hashicorp) AskToExit(ctx context.Context, plugin Plugin) bool {
	// hashicorp/go-plugin's plugins stop before they reply, so any other error still means that the request arrived.
	return status.Code(plugin.Call(ctx, wire.MethodShutdown, new(emptypb.Empty), new(emptypb.Empty))) != codes.Unimplemented
}

func (hashicorp) Recognize(launch Launch, protocol Protocol) Invitation {
	// A person who debugs a plugin may have the cookie in the shell, but only a host offers versions.
	byHand := launch.Getenv(handshake.EnvVersions) == "" && launch.Getenv(handshake.EnvDebug) != ""
	return Invitation{Launched: !byHand && launch.Getenv(protocol.CookieKey) == protocol.CookieValue}
}

func (hashicorp) Announce(line handshake.Line) string { return line.String() + "\n" }

func (hashicorp) Interceptor(func(string) error) grpc.UnaryServerInterceptor { return nil }

func (hashicorp) Warn(context.Context, Call, Program, string) {}
