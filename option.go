package goplugin

import (
	"math"
	"reflect"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/middleware"
)

// LaunchOption configures a host's side of a plugin.
type LaunchOption interface {
	// ApplyLaunch is for this module's packages. Its parameter cannot be named elsewhere.
	ApplyLaunch(*bridge.Launch)
}

// ServeOption configures a plugin.
type ServeOption interface{ applyServe(*serveConfig) }

// Option configures either side.
type Option interface {
	LaunchOption
	ServeOption
}

// isNil reports whether value is nil, or is a nil pointer or function in an interface.
func isNil(value any) bool {
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Pointer, reflect.Func:
		return v.IsNil()
	default:
		return value == nil
	}
}

func isNilPointer(value any) bool { return value != nil && isNil(value) }

// requireFunction refuses a nil function now, since calling it later would panic far from the cause.
func requireFunction(c *bridge.Common, option string, function any) {
	if isNil(function) {
		c.Invalid("%s(nil): pass a function, or leave the option out", option)
	}
}

type commonOption func(*bridge.Common)

func (o commonOption) ApplyLaunch(c *bridge.Launch) { o(&c.Common) }
func (o commonOption) applyServe(c *serveConfig)    { o(&c.Common) }

// WithOptions bundles options into one, as for those that a host and its plugins must agree on.
// For the options of one side, see [WithLaunchOptions] and [WithServeOptions].
func WithOptions(opts ...Option) Option { return options(opts) }

type options []Option

func (o options) ApplyLaunch(c *bridge.Launch) {
	for _, opt := range o {
		if c.Given(opt) {
			opt.ApplyLaunch(c)
		}
	}
}

func (o options) applyServe(c *serveConfig) {
	for _, opt := range o {
		if c.Given(opt) {
			opt.applyServe(c)
		}
	}
}

// WithInfo sets the name and the release that this side reports in its
// [Capabilities]. The name defaults to the executable's.
func WithInfo(name, version string) Option {
	return commonOption(func(c *bridge.Common) { c.Endpoint.Name, c.Endpoint.Version = name, version })
}

// WithFeatures declares strings that the other side can ask about with [Capabilities.Feature].
func WithFeatures(features ...string) Option {
	return commonOption(func(c *bridge.Common) { c.Endpoint.Features = append(c.Endpoint.Features, features...) })
}

// WithMaxMessageSize sets the limit on one message, in both directions. The
// default is 256 MiB, or 400 MiB with [PresetPulumi]. A plugin that sets none takes its host's.
func WithMaxMessageSize(bytes int) Option {
	return commonOption(func(c *bridge.Common) {
		if bytes < conn.MinMaxMessage || bytes > math.MaxInt32 {
			c.Invalid("WithMaxMessageSize(%d): want at least 1 KiB and less than 2 GiB", bytes)
		}
		c.Endpoint.MaxMessage = bytes
	})
}

// WithGracePeriod bounds each step of a graceful stop. The default is 5 seconds.
// [Plugin.Close] waits that long for calls in flight, and that long again, but at
// least a second, for the process. A plugin waits that long for its calls after
// SIGTERM, and takes that long again to exit, but its host allows it no more than Close would.
func WithGracePeriod(period time.Duration) Option {
	return commonOption(func(c *bridge.Common) {
		if period < 0 {
			c.Invalid("WithGracePeriod(%v): want zero or more", period)
		}
		c.Grace = period
	})
}

// WithoutDirectLane sends every call through gRPC. By default, streams and frequent calls
// between two goplugin peers take a faster path that behaves the same.
func WithoutDirectLane() Option {
	return commonOption(func(c *bridge.Common) { c.Endpoint.NoLane = true })
}

// WithoutSharedMemory keeps every call on a socket. By default, on Linux, two goplugin peers that
// have authenticated each other move their streams and frequent calls to memory that only they have mapped.
func WithoutSharedMemory() Option {
	return commonOption(func(c *bridge.Common) { c.Endpoint.NoSharedMemory = true })
}

// WithOutliveHost lets the plugin go on running when its host ends, so that the
// next host can attach to it: see [Plugin.AttachDetails]. Set it on the host; a
// plugin needs it only under a foreign host. Nothing then stops a plugin that no host closes.
func WithOutliveHost() Option {
	return commonOption(func(c *bridge.Common) { c.Outlive = true })
}

// WithCallErrorHandler is for interfaces from "goplugin wrap". When a call fails, as in a crash, a
// method with no error result returns zero values, and first gives the error to handle. The method
// is named like "Finder.Find". Calls may be concurrent.
//
// A host that can come to call such a method needs this option, and its launch fails without it.
// Elsewhere, with no handler the call panics.
func WithCallErrorHandler(handle func(method string, err error)) Option {
	return commonOption(func(c *bridge.Common) {
		requireFunction(c, "WithCallErrorHandler", handle)
		c.Endpoint.CallFailed = handle
	})
}

// Middleware is a set of gRPC interceptors and stats handlers, any of which may be
// nil. The client fields see the calls that this side makes, and the server fields
// the calls that it serves. None sees the protocol's own calls.
//
// A client interceptor runs once for each call, however many processes the call
// waits for, and sees this package's errors. Its *grpc.ClientConn is a closed
// stand-in, of use only for its Target.
type Middleware struct {
	UnaryClient  grpc.UnaryClientInterceptor
	StreamClient grpc.StreamClientInterceptor
	ClientStats  stats.Handler
	UnaryServer  grpc.UnaryServerInterceptor
	StreamServer grpc.StreamServerInterceptor
	ServerStats  stats.Handler
}

// WithMiddleware adds middleware. The first that is added is the outermost.
func WithMiddleware(set Middleware) Option {
	return commonOption(func(c *bridge.Common) {
		if isNilPointer(set.ClientStats) || isNilPointer(set.ServerStats) {
			c.Invalid("WithMiddleware: a stats handler is a nil pointer; leave the field out")
		}
		c.Endpoint.Middleware = append(c.Endpoint.Middleware, middleware.Set(set))
	})
}
