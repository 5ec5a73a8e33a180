// Package hashicorp is for hosts that keep code written for hashicorp/go-plugin.
//
// [Runner] starts the plugins of a host that stays on that library. [Launch] and [Dispense] put a
// net/rpc plugin under goplugin's supervisor, with the host's existing stubs. [WithLogger] takes an
// hclog logger.
//
// No other package of this module links go-plugin or hclog.
package hashicorp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"reflect"

	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
)

// Launch is [goplugin.Launch] for a plugin that may serve net/rpc, go-plugin's default protocol.
// The plugin needs no change, and [Dispense] returns the host's stubs for it.
//
// A plugin that serves gRPC is launched as usual, and [goplugin.Accept] offers further versions. To
// tell the two apart, dispense the generated client: for a net/rpc plugin, that fails with
// [goplugin.ErrNetRPC]. A restart or a reload cannot change the protocol.
//
// A net/rpc plugin fails to launch with [goplugin.WithMaxConcurrentCalls] or
// [goplugin.WithOutliveHost]. Host services, middleware, sentinels and the limits on messages and
// memory belong to gRPC, and do nothing for it. A plugin with its own TLSProvider needs [Runner].
//
// In a plugin, go-plugin forwards os.Stderr on a goroutine, so a line that is printed just before
// os.Exit often never leaves the process, and a crash report lacks it. Panics and log.Fatal take a
// direct route.
func Launch(
	ctx context.Context, path string, handshake plugin.HandshakeConfig, plugins plugin.PluginSet,
	opts ...goplugin.LaunchOption,
) (*goplugin.Plugin, error) {
	plugins = maps.Clone(plugins)
	protocol := goplugin.Protocol{
		Version: int(handshake.ProtocolVersion),
		// A missing cookie is refused below. The stand-ins prevent a second error about Protocol's fields.
		CookieKey:   cmp.Or(handshake.MagicCookieKey, "missing"),
		CookieValue: cmp.Or(handshake.MagicCookieValue, "missing"),
	}
	netRPC := bridge.LaunchOption(func(l *bridge.Launch) {
		if handshake.MagicCookieKey == "" || handshake.MagicCookieValue == "" {
			l.Invalid("the HandshakeConfig has no cookie; set its MagicCookieKey and MagicCookieValue")
		}
		if len(plugins) == 0 {
			l.Invalid("the set of plugins is empty; pass what ClientConfig.Plugins had")
		}
		for name, stubs := range plugins {
			if stubs == nil {
				l.Invalid("the set of plugins has nil for %q; pass a plugin.Plugin", name)
			}
		}
		l.Host.NetRPC = func(link *conn.Link, secured net.Conn, output *logs.Output) (conn.NetRPC, error) {
			return connect(link, secured, output, plugins)
		}
	})
	return goplugin.Launch(ctx, path, netRPC, goplugin.Accept(protocol), goplugin.WithLaunchOptions(opts...))
}

// Dispense returns the stub that has a name in [Launch]'s set, for the process that is ready. It
// waits, within ctx, for a restart, and starts a plugin that is idle. The peer is the plugin, or what
// a start hook or a set gives.
//
// A stub belongs to one process, so call Dispense before each call. That is cheap, since a process
// makes each stub once. The process then waits up to a second for that call before it is stopped or
// replaced, and stays for as long as the call lasts.
//
// Calls through the MuxBroker cannot be seen, but their connections can. An open one holds off an idle
// stop and an eviction. A process that has been replaced waits for it too, but only for the time of
// [goplugin.WithDrainTimeout], or else the grace period, since a plugin may keep a connection for life.
// Close does not wait for it. When the process ends, a call on it fails with net/rpc's bare
// [io.ErrUnexpectedEOF]; an event handler gets the cause.
//
// A callback has no context, so a Dispense in one does not count as nested: it may return the stub of
// another replica or of a newer process, and it waits for room under a set's MaxLive while the caller
// keeps its own place. To call the same process, use the stub that you have. To call another plugin,
// leave it room in MaxLive, and give ctx a deadline.
//
// A call that a crash cuts off fails with a *[goplugin.CrashError], and later calls of that stub
// with [net/rpc.ErrShutdown]. A stub also ends when the host closes it, or when gob refuses a request
// or a reply. Dispense then fails with ErrShutdown until the next process, such as a reload starts,
// because a second stub would lack the first one's set-up. For a plugin that serves gRPC, Dispense
// fails with [errors.ErrUnsupported].
func Dispense[T any](ctx context.Context, from goplugin.Peer, name string) (T, error) {
	var none T
	if p, isPlugin := from.(*goplugin.Plugin); from == nil || isPlugin && p == nil {
		return none, fmt.Errorf("dispense %q: the plugin is nil", name)
	}
	s, err := reserve(ctx, bridge.PeerOf(from), name)
	if err != nil {
		return none, fmt.Errorf("dispense %q: %w", name, err)
	}
	typed, ok := s.value.(T)
	if !ok {
		s.reservations.redeem()
		return none, fmt.Errorf("dispense %q: its Client method returned %T, and not %v",
			name, s.value, reflect.TypeFor[T]())
	}
	return typed, nil
}

// reserve returns a stub whose process stays for the next call.
func reserve(ctx context.Context, from *conn.Peer, name string) (*stub, error) {
	for {
		s, err := tryReserve(ctx, from, name)
		if s != nil || err != nil {
			return s, err
		}
	}
}

// tryReserve returns nothing if the process has just been replaced.
func tryReserve(ctx context.Context, from *conn.Peer, name string) (*stub, error) {
	link, release, err := from.OccupyAny(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	c, ok := link.NetRPC().(*client)
	if !ok {
		return nil, fault.Unsupported("%s serves gRPC, and not net/rpc; call it through a gRPC client", link.Other())
	}
	leave := link.Reserve()
	if leave == nil {
		return nil, nil
	}
	s, err := c.stub(ctx, name)
	if err != nil {
		leave()
		return nil, link.Blame(ctx, err)
	}
	s.reservations.add(leave)
	return s, nil
}
