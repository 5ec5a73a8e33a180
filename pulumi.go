package goplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// pulumiMethods returns the path of a method in each accepted service that has it.
func (i *instance) pulumiMethods(name string) []string {
	var paths []string
	for _, a := range i.launcher.accepted {
		if slices.Contains(a.methods, name) {
			paths = append(paths, "/"+a.service+"/"+name)
		}
	}
	return paths
}

// cancelPulumi stops a plugin as Pulumi's engine does.
func (i *instance) cancelPulumi(ctx context.Context) {
	for _, path := range i.pulumiMethods("Cancel") {
		_ = i.conn.Load().Invoke(ctx, path, new(emptypb.Empty), new(emptypb.Empty)) // Any answer is an acknowledgement.
	}
	if i.child != nil {
		i.child.Interrupt()
	}
}

// attachPulumi gives a running provider the address that it did not get as an argument.
func (i *instance) attachPulumi(ctx context.Context) error {
	for _, path := range i.pulumiMethods("Attach") {
		if err := i.direct.invoke(ctx, path, &wire.PulumiAttach{Address: i.address.GetAddress()}, new(emptypb.Empty), nil); err != nil {
			return fmt.Errorf("attach: %w", err)
		}
	}
	return nil
}

// engineAddress finds the engine's address among a Pulumi plugin's arguments.
func engineAddress(args []string) (string, bool) {
	for i, arg := range args {
		isValue := i > 0 && strings.TrimLeft(args[i-1], "-") == "tracing"
		if !isValue && handshake.CheckLocal("tcp", arg) == nil {
			return arg, true
		}
	}
	return "", false
}

// learnEngine is a plugin's interceptor. An engine that attaches sends its address
// in the first field of Handshake and of Attach, and insists that Attach succeeds.
func (s *server) learnEngine(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	_, method := wire.Split(info.FullMethod)
	message, ok := req.(proto.Message)
	if !ok || method != "Handshake" && method != "Attach" {
		return handle(ctx, req)
	}
	fields := message.ProtoReflect()
	if field := fields.Descriptor().Fields().ByNumber(1); field != nil && field.Kind() == protoreflect.StringKind && !field.IsList() {
		if address := fields.Get(field).String(); address != "" && address != HostAddress(s.host) {
			if err := s.latest().dialHost(&wire.Address{Network: "tcp", Address: address}); err != nil {
				return nil, err
			}
		}
	}
	reply, err := handle(ctx, req)
	if method == "Attach" && errors.Is(asRemote(s.sentinels.encode(err)), errors.ErrUnsupported) {
		return new(emptypb.Empty), nil
	}
	return reply, err
}
