//go:build unix

package behaviour_test

import (
	"context"
	"reflect"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/lane"
)

// carrier is what a test's calls travel on. The zero value leaves that to the runtimes.
type carrier string

const (
	onGRPC  carrier = "grpc"
	onLanes carrier = "lanes"
)

func (s subject) on(c carrier) subject {
	s.carrier = c
	return s
}

// traffic counts the calls of a session.
type traffic struct {
	// inFlight counts the test's calls to the plugin that have not returned.
	inFlight atomic.Int64
	// warming counts the calls that were made only to open a lane, and that a lane carried.
	warming atomic.Uint64
	// toHost counts the plugin's calls to the host, and toHostOnLanes those that lanes carried.
	toHost, toHostOnLanes atomic.Uint64
}

// options returns the options that choose a carrier, and that count the plugin's calls to the host.
func (c *traffic) options(carrier carrier) goplugin.LaunchOption {
	count := goplugin.WithMiddleware(goplugin.Middleware{
		UnaryServer: func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			c.countCallToHost(ctx)
			return next(ctx, req)
		},
		StreamServer: func(impl any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			c.countCallToHost(stream.Context())
			return next(impl, stream)
		},
	})
	if carrier == onGRPC {
		return goplugin.WithLaunchOptions(count, goplugin.WithoutDirectLane())
	}
	return count
}

func (c *traffic) countCallToHost(ctx context.Context) {
	c.toHost.Add(1)
	transport := reflect.Indirect(reflect.ValueOf(grpc.ServerTransportStreamFromContext(ctx)))
	if transport.Type().PkgPath() == reflect.TypeFor[lane.Pool]().PkgPath() {
		c.toHostOnLanes.Add(1)
	}
}

// lanes returns the host's lanes to the plugin's latest process, or nil.
func (p *session) lanes() *lane.Pool {
	return bridge.PeerOf(p.Plugin).Latest().Lanes()
}

// toPluginOnLanes returns how many of the test's calls to the plugin lanes have carried.
func (p *session) toPluginOnLanes() uint64 {
	pool := p.lanes()
	if pool == nil {
		return 0
	}
	_, carried := pool.Stats()
	return carried - p.warming.Load()
}

// warm makes sure that the next call finds an idle lane, as a call that is given up closes its own.
// The calls that open the lane go straight to the pool, so they need no place within a limit.
func (p *session) warm() {
	if p.carrier != onLanes || p.lanes() == nil {
		return
	}
	pool := p.lanes()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		idle, before := pool.Stats()
		if idle > 0 || p.inFlight.Load() > 0 {
			return
		}
		err := pool.Invoke(ctx, "/behaviour.v1.Edition/Name", new(emptypb.Empty), new(emptypb.Empty))
		if err != nil {
			return // The plugin has stopped.
		}
		_, after := pool.Stats()
		p.warming.Add(after - before)
	}
}

// wantCarrier checks that the session's calls have really taken the carrier that the test chose.
func (p *session) wantCarrier(t *testing.T) {
	t.Helper()
	switch p.carrier {
	case onGRPC:
		equal(t, "calls that lanes carried", p.toPluginOnLanes()+p.toHostOnLanes.Load(), 0)
	case onLanes:
		equal(t, "whether lanes carried any call to the plugin", p.toPluginOnLanes() > 0, true)
	}
}
