package conn

import (
	"context"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// NetRPC is the connection with a plugin that serves hashicorp/go-plugin's net/rpc protocol.
// Package hashicorp implements it, so that no other package links that library.
type NetRPC interface {
	Ping() error
	// Quit asks the plugin to exit.
	Quit() error
	// HasBrokered reports whether either side has a connection open through the broker.
	HasBrokered() bool
	// Dismiss is called when the host begins to close the plugin.
	Dismiss()
	// AwaitOutput waits, for a bounded time, for what a process that has ended had printed.
	AwaitOutput()
	// Close fails the calls that are left.
	Close()
}

// UseNetRPC takes the place of [Link.Dial].
func (l *Link) UseNetRPC(client NetRPC) {
	l.update(func(r *remote) { r.carrier = netRPCCarrier{client, l.params.Other} })
}

// NetRPC returns nil unless the other side serves net/rpc.
func (l *Link) NetRPC() NetRPC {
	carrier, _ := l.remote.Load().carrier.(netRPCCarrier)
	return carrier.client
}

// MarkLost records that a connection which the link did not make has broken.
func (l *Link) MarkLost() { l.markLost() }

// BeginCarried counts in a call that the caller sends by itself, and that must then call end.
// Such a call is admitted for as long as a nested one would be.
func (l *Link) BeginCarried(method string) (end func(error), _ error) {
	c := l.direct.begin(context.Background(), method, nil)
	if err := c.enter(); err != nil {
		c.end(err, false)
		return nil, err
	}
	l.endpoint.activity.AddInFlight(1)
	return func(err error) {
		l.endpoint.activity.AddInFlight(-1)
		l.calls.Leave()
		c.end(err, l.isCutOff() && l.crashed())
	}, nil
}

// Reserve keeps the process from being stopped or replaced until release is called, once.
// It returns nil if the process takes no more calls.
func (l *Link) Reserve() (release func()) {
	use := l.endpoint.activity.Begin()
	if !l.Admit(true) {
		l.endpoint.activity.End(use)
		return nil
	}
	return func() {
		l.calls.Leave()
		l.endpoint.activity.End(use)
	}
}

// Blame returns the end of the process in place of err, if that is what broke a carried call.
// The exit status says more than "EOF", and is about to arrive.
func (l *Link) Blame(ctx context.Context, err error) error {
	if !l.isCutOff() {
		return err
	}
	select {
	case <-l.life.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	return l.Err()
}

func (l *Link) isCutOff() bool { return l.lost.Err() != nil || l.Err() != nil }

// netRPCCarrier translates the two calls by which a host supervises a process, and refuses the rest.
type netRPCCarrier struct {
	client NetRPC
	other  fault.Side
}

func (c netRPCCarrier) Invoke(ctx context.Context, method string, _, _ any, _ ...grpc.CallOption) error {
	switch method {
	case wire.MethodHealth:
		return wait.Call(ctx, func(context.Context) error { return c.client.Ping() })
	case wire.MethodShutdown:
		return wait.Call(ctx, func(context.Context) error { return c.client.Quit() })
	}
	return notGRPC(c.other)
}

func (c netRPCCarrier) NewStream(
	context.Context, *grpc.StreamDesc, string, ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return nil, notGRPC(c.other)
}

func (c netRPCCarrier) close() { c.client.Close() }

func notGRPC(other fault.Side) error {
	return fault.Unsupported("%s takes no gRPC calls: %w; use hashicorp.Dispense", other, handshake.ErrNetRPC)
}
