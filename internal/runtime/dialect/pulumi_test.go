package dialect

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

func TestOnlyAMissingAttachCountsAsSuccess(t *testing.T) {
	const attach = "/pulumirpc.ResourceProvider/Attach"
	missing := status.Error(codes.Unimplemented, "no such method")
	codec := fault.Codec{}
	for name, test := range map[string]struct {
		path     string
		err      error
		succeeds bool
	}{
		"gRPC's stub":                    {attach, missing, true},
		"ErrUnsupported":                 {attach, fmt.Errorf("attach: %w", errors.ErrUnsupported), true},
		"a proxy for a missing Attach":   {attach, codec.Decode(missing, fault.Side{Plugin: "inner"}, attach), true},
		"ENOSYS":                         {attach, fmt.Errorf("attach: %w", syscall.ENOSYS), false},
		"a nested call that was missing": {attach, codec.Decode(missing, fault.Side{Host: true}, "/pulumirpc.Engine/Log"), false},
		"a provider's Handshake":         {"/pulumirpc.ResourceProvider/Handshake", missing, false},
		"a language host's Handshake":    {"/pulumirpc.LanguageRuntime/Handshake", missing, true},
	} {
		handler := func(context.Context, any) (any, error) { return nil, test.err }
		_, err := pulumi{}.Interceptor(nil)(t.Context(), new(emptypb.Empty), &grpc.UnaryServerInfo{FullMethod: test.path}, handler)
		if (err == nil) != test.succeeds {
			t.Errorf("%s: the call gave the error %v, want success to be %t", name, err, test.succeeds)
		}
	}
}
