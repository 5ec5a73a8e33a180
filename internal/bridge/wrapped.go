package bridge

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// Wrapped is what package wrap adds to a goplugin.Spec. It is zero for any other spec.
type Wrapped struct {
	// Services takes the place of the spec's methods in a binding.
	Services func(impl any) []conn.Service
	// NewClient takes the place of the spec's own. The peer is nil on an ordinary gRPC connection.
	NewClient func(grpc.ClientConnInterface, *conn.Peer) any
	// AsClient and AsServer list what a host can come to call in each of those roles.
	AsClient, AsServer SilentMethods
}

// Wrapping is embedded in a goplugin.Spec.
type Wrapping struct{ wrapped Wrapped }

func (w *Wrapping) fields() *Wrapped { return &w.wrapped }

// WrappedOf returns the part of a goplugin.Spec that package wrap fills in.
func WrappedOf(spec interface{ fields() *Wrapped }) *Wrapped { return spec.fields() }

// SilentMethods names methods of wrapped interfaces that have no error result.
type SilentMethods []string

// Check fails if a host has no other way to learn that a call to one of the methods has failed.
func (m SilentMethods) Check(host *conn.Config) error {
	if len(m) == 0 || host.CallFailed != nil {
		return nil
	}
	return fmt.Errorf("a crash would pass for an answer from a method that has no error result: %s; "+
		"pass goplugin.WithCallErrorHandler, or give each of those an error result", strings.Join(m, ", "))
}

type callOptionsKey struct{}

// WithCallOptions returns a context that has these call options, in place of any others.
func WithCallOptions(ctx context.Context, opts []grpc.CallOption) context.Context {
	return context.WithValue(ctx, callOptionsKey{}, opts)
}

// CallOptions returns those that a generated client passes with a context.
func CallOptions(ctx context.Context) []grpc.CallOption {
	opts, _ := ctx.Value(callOptionsKey{}).([]grpc.CallOption)
	return opts
}
