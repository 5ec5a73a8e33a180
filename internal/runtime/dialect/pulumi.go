package dialect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Pulumi is the name of the preset for Pulumi's plugins.
const Pulumi = "pulumi"

func init() { register(pulumi{}) }

// pulumi has no cookie, no negotiation and no TLS. The host, which Pulumi calls
// the engine, passes its address as an argument, and the plugin prints a port.
type pulumi struct{}

func (pulumi) Traits() Traits {
	return Traits{
		Preset: Pulumi, Family: "pulumi", Versions: []int{1}, FilePrefix: "pulumi-resource-", AttachVariable: attach.EnvPulumi,
		HostListens: true, StopsOnInterrupt: true, ForeignAttach: true,
	}
}

func (pulumi) Offer(o Offer) (args, env []string) { return []string{o.HostAddress}, nil }

func (pulumi) ParseHandshake(text string) (handshake.Line, error) { return handshake.ParsePort(text) }

func (pulumi) FindRunning(value, name string, family Protocol) (attach.Details, error) {
	return attach.FromPulumi(value, name, family.Describe())
}

// Attach gives a running provider the address that it did not get as an argument.
func (pulumi) Attach(ctx context.Context, plugin Plugin) error {
	for _, path := range plugin.methodsNamed("Attach") {
		if err := plugin.Call(ctx, path, &wire.PulumiAttach{Address: plugin.HostAddress}, new(emptypb.Empty)); err != nil {
			return fmt.Errorf("attach: %w", err)
		}
	}
	return nil
}

// AskToExit does as Pulumi's engine does: it calls Cancel, and then sends SIGINT.
func (pulumi) AskToExit(ctx context.Context, plugin Plugin) bool {
	for _, path := range plugin.methodsNamed("Cancel") {
		_ = plugin.Call(ctx, path, new(emptypb.Empty), new(emptypb.Empty)) // Any answer is an acknowledgement.
	}
	plugin.Interrupt()
	return true
}

func (p Plugin) methodsNamed(name string) []string {
	var paths []string
	for _, path := range p.Methods {
		if _, method := wire.Split(path); method == name {
			paths = append(paths, path)
		}
	}
	return paths
}

// Recognize looks for the engine's address among the arguments. The value of --tracing can be an address too.
func (pulumi) Recognize(launch Launch, _ Protocol) Invitation {
	for i, arg := range launch.Args {
		isValue := i > 0 && strings.TrimLeft(launch.Args[i-1], "-") == "tracing"
		if !isValue && handshake.CheckLocal("tcp", arg) == nil {
			return Invitation{Launched: true, HostAddress: arg}
		}
	}
	return Invitation{Waits: true}
}

func (pulumi) Announce(line handshake.Line) string { return portOf(line.Address) + "\n" }

func (pulumi) AnnounceWaiting(details attach.Details, _ string) (Waiting, error) {
	port := portOf(details.Address)
	return Waiting{FirstLine: port + "\n", Value: attach.ShortName(details.Name) + ":" + port}, nil
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // The address is that of the plugin's own TCP listener.
	return port
}

// Interceptor serves an engine that attaches. Such an engine sends its address in
// the first field of Handshake and of Attach, and insists that Attach succeeds.
func (pulumi) Interceptor(learnHost func(address string) error) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		_, method := wire.Split(info.FullMethod)
		message, ok := req.(proto.Message)
		if !ok || method != "Handshake" && method != "Attach" {
			return handle(ctx, req)
		}
		if address := firstString(message.ProtoReflect()); address != "" {
			if err := learnHost(address); err != nil {
				return nil, err
			}
		}
		reply, err := handle(ctx, req)
		if method == "Attach" && (status.Code(err) == codes.Unimplemented || errors.Is(err, errors.ErrUnsupported)) {
			return new(emptypb.Empty), nil
		}
		return reply, err
	}
}

// firstString returns field number 1 of a message, if that field is a string.
func firstString(message protoreflect.Message) string {
	field := message.Descriptor().Fields().ByNumber(1)
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() {
		return ""
	}
	return message.Get(field).String()
}
