package goplugin

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

const defaultGrace = 5 * time.Second

// LaunchOption configures a host's side of a plugin.
type LaunchOption interface{ applyLaunch(*launchConfig) }

// ServeOption configures a plugin.
type ServeOption interface{ applyServe(*serveConfig) }

// Option configures either side.
type Option interface {
	LaunchOption
	ServeOption
}

type commonConfig struct {
	name, version string
	features      []string
	sentinels     Sentinels
	middleware    []conn.Middleware
	callFailed    func(method string, err error)
	// maxMessage is 0 unless it was set.
	maxMessage             int
	grace                  time.Duration
	noLane, noSharedMemory bool
	outlive                bool
	errs                   []error
}

func newCommonConfig() commonConfig {
	return commonConfig{sentinels: Sentinels{}, grace: defaultGrace}
}

func (c *commonConfig) invalid(format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf(format, args...))
}

// given reports whether an option is there, and records an error if it is nil.
func (c *commonConfig) given(opt any) bool {
	if opt == nil {
		c.invalid("an option is nil; leave it out")
	}
	return opt != nil
}

func (c *commonConfig) endpoint() conn.Config {
	return conn.Config{
		Name: cmp.Or(c.name, runner.NameOf(os.Args[0])), Version: c.version, Features: c.features,
		Errors: c.sentinels.codec(), Middleware: c.middleware, MaxMessage: c.maxMessage, NoLane: c.noLane, NoSharedMemory: c.noSharedMemory,
		CallFailed: c.callFailed,
	}
}

// exitWait is the time that a process gets to exit.
func (c *commonConfig) exitWait() time.Duration { return max(c.grace, time.Second) }

type commonOption func(*commonConfig)

func (o commonOption) applyLaunch(c *launchConfig) { o(&c.commonConfig) }
func (o commonOption) applyServe(c *serveConfig)   { o(&c.commonConfig) }

// WithOptions bundles options into one, as for those that a host and its plugins must agree on.
// For the options of one side, see [WithLaunchOptions] and [WithServeOptions].
func WithOptions(opts ...Option) Option { return options(opts) }

type options []Option

func (o options) applyLaunch(c *launchConfig) {
	for _, opt := range o {
		if c.given(opt) {
			opt.applyLaunch(c)
		}
	}
}

func (o options) applyServe(c *serveConfig) {
	for _, opt := range o {
		if c.given(opt) {
			opt.applyServe(c)
		}
	}
}

// WithInfo sets the name and the release that this side reports in its
// [Capabilities]. The name defaults to the executable's.
func WithInfo(name, version string) Option {
	return commonOption(func(c *commonConfig) { c.name, c.version = name, version })
}

// WithFeatures declares strings that the other side can ask about with [Capabilities.Feature].
func WithFeatures(features ...string) Option {
	return commonOption(func(c *commonConfig) { c.features = append(c.features, features...) })
}

// WithMaxMessageSize sets the limit on one message, in both directions. The
// default is 256 MiB, or 400 MiB with [PresetPulumi]. A plugin that sets none takes its host's.
func WithMaxMessageSize(bytes int) Option {
	return commonOption(func(c *commonConfig) {
		if bytes < conn.MinMaxMessage || bytes > math.MaxInt32 {
			c.invalid("WithMaxMessageSize(%d): want at least 1 KiB and less than 2 GiB", bytes)
		}
		c.maxMessage = bytes
	})
}

// WithGracePeriod bounds each step of a graceful stop. The default is 5 seconds.
// [Plugin.Close] waits that long for calls in flight, and that long again, but at
// least a second, for the process. A plugin waits that long for its calls after
// SIGTERM, and takes that long again to exit, but its host allows it no more than Close would.
func WithGracePeriod(period time.Duration) Option {
	return commonOption(func(c *commonConfig) {
		if period < 0 {
			c.invalid("WithGracePeriod(%v): want zero or more", period)
		}
		c.grace = period
	})
}

// WithoutDirectLane sends every call through gRPC. By default, busy unary calls
// between two goplugin peers take a faster path that behaves the same.
func WithoutDirectLane() Option {
	return commonOption(func(c *commonConfig) { c.noLane = true })
}

// WithoutSharedMemory keeps every call on a socket. By default, on Linux, two goplugin peers that
// have authenticated each other move their busy unary calls to memory that only they have mapped.
func WithoutSharedMemory() Option {
	return commonOption(func(c *commonConfig) { c.noSharedMemory = true })
}

// WithOutliveHost lets the plugin go on running when its host ends, so that the
// next host can attach to it: see [Plugin.AttachDetails]. Set it on the host; a
// plugin needs it only under a foreign host. Nothing then stops a plugin that no host closes.
func WithOutliveHost() Option {
	return commonOption(func(c *commonConfig) { c.outlive = true })
}
