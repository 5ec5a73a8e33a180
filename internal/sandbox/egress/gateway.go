package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	// maxConns bounds the connections that a plugin can make its host serve, over all listeners. Further ones wait.
	maxConns = 128
	// maxWarnings bounds the different failures that are logged for one process.
	maxWarnings = 100
	// acceptPause is the wait after a failure to accept, as when the host is out of descriptors.
	acceptPause = 10 * time.Millisecond
	// dialTimeout bounds the attempt on each of a name's addresses.
	dialTimeout = 10 * time.Second
)

// Config says what a gateway allows, and how it reaches the network.
type Config struct {
	Grants Grants
	Lookup func(ctx context.Context, network, name string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
	// Warn has the arguments of [log/slog.Warn].
	Warn func(message string, args ...any)
}

// Gateway serves one plugin's process.
type Gateway struct {
	config  Config
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	names   names
	// places has a unit for each connection that may be served.
	places *semaphore.Weighted

	mu     sync.Mutex
	warned map[string]bool
}

// New returns a gateway that serves nothing yet.
func New(config Config) *Gateway {
	g := &Gateway{config: config, places: semaphore.NewWeighted(maxConns), warned: map[string]bool{}}
	g.life, g.end = context.WithCancel(context.Background())
	return g
}

// Close ends every listener and connection.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.end()
	g.mu.Unlock()
	g.running.Wait()
}

// serve runs work in the background, and closes the socket when either the work or the gateway ends.
func (g *Gateway) serve(socket io.Closer, work func()) {
	closeSocket := func() { _ = socket.Close() } // The other end learns of a failure by itself.
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.life.Err() != nil {
		closeSocket()
		return
	}
	g.running.Go(func() {
		defer closeSocket()
		defer context.AfterFunc(g.life, closeSocket)()
		work()
	})
}

// refusal is a connection that the policy does not allow.
type refusal struct{ target, reason, grant string }

func (r refusal) Error() string {
	return fmt.Sprintf("the sandbox refused a connection to %s: %s; add %q to the policy's Connect", r.target, r.reason, r.grant)
}

func (g *Gateway) refuse(r refusal) error {
	g.warnOnce(r.target, "the sandbox refused a connection", "to", r.target, "reason", r.reason, "grant", r.grant)
	return r
}

func (g *Gateway) warnOnce(key, message string, args ...any) {
	g.mu.Lock()
	fresh := !g.warned[key] && len(g.warned) < maxWarnings && g.life.Err() == nil
	if fresh {
		g.warned[key] = true
	}
	g.mu.Unlock()
	if fresh {
		g.config.Warn(message, args...)
	}
}

// dial connects to the very addresses that it has checked, so that a second answer from a resolver cannot redirect it.
func (g *Gateway) dial(ctx context.Context, target Grant) (net.Conn, error) {
	if target.Name == "localhost" {
		target = Grant{Addr: loopback4, Port: target.Port}
	}
	if !g.config.Grants.allow(target) {
		return nil, g.refuse(refusal{target.String(), "it is not granted", target.String()})
	}
	addrs, err := g.resolve(ctx, target)
	for _, addr := range addrs {
		attempt, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, dialErr := g.config.Dial(attempt, "tcp", netip.AddrPortFrom(addr, target.Port).String())
		cancel()
		if dialErr == nil {
			return conn, nil
		}
		err = errors.Join(err, dialErr)
	}
	return nil, err
}

// resolve returns at least one address, or an error.
func (g *Gateway) resolve(ctx context.Context, target Grant) (allowed []netip.Addr, _ error) {
	if target.Name == "" {
		// A client that dials localhost would try the other loopback address after a refusal, but it has already been accepted.
		twin := map[netip.Addr]netip.Addr{loopback4: netip.IPv6Loopback(), netip.IPv6Loopback(): loopback4}[target.Addr]
		if twin.IsValid() && g.config.Grants.allow(Grant{Addr: twin, Port: target.Port}) {
			return []netip.Addr{target.Addr, twin}, nil
		}
		return []netip.Addr{target.Addr}, nil
	}
	found, err := g.config.Lookup(ctx, "ip", target.Name)
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fmt.Errorf("%s has no address", target.Name)
	}
	for _, addr := range found {
		addr = addr.Unmap()
		if isPublic(addr) || g.config.Grants.allow(Grant{Addr: addr, Port: target.Port}) {
			allowed = append(allowed, addr)
		}
	}
	if len(allowed) == 0 {
		needed := Grant{Addr: found[0].Unmap(), Port: target.Port}
		return nil, g.refuse(refusal{target.String(), "the name resolves to a private address", needed.String()})
	}
	return allowed, nil
}

// ServeDirect takes a listener from [Grants.Direct]. The address that the plugin dialled says where each connection goes.
func (g *Gateway) ServeDirect(listener *net.TCPListener) { g.accept(listener, g.forward) }

// accept handles each of a listener's connections on a goroutine, and then closes the connection.
func (g *Gateway) accept(listener *net.TCPListener, handle func(*net.TCPConn)) {
	g.serve(listener, func() {
		for g.life.Err() == nil {
			conn, err := listener.AcceptTCP()
			if err != nil {
				wait.For(g.life.Done(), acceptPause)
				continue
			}
			// The place is taken after the accept, so that idle listeners hold none.
			if g.places.Acquire(g.life, 1) != nil {
				_ = conn.Close() // The gateway has ended.
				return
			}
			g.serve(conn, func() {
				defer g.places.Release(1)
				handle(conn)
			})
		}
	})
}

func (g *Gateway) forward(inner *net.TCPConn) {
	outer, err := g.dial(g.life, g.targetOf(inner.LocalAddr().(*net.TCPAddr).AddrPort()))
	if err != nil {
		_ = inner.SetLinger(0) // A reset tells the plugin that this is a failure and not an empty reply.
		return
	}
	g.splice(inner, outer, func() error {
		_, err := io.Copy(outer, inner)
		return err
	})
}

// splice copies outer to inner while send feeds outer, and then closes outer. The end of one direction leaves the other open.
func (g *Gateway) splice(inner *net.TCPConn, outer net.Conn, send func() error) {
	closeBoth := func() { _, _ = inner.Close(), outer.Close() } // Each side sees a failure as the end of its connection.
	defer closeBoth()
	defer context.AfterFunc(g.life, closeBoth)()
	finish := func(to net.Conn, err error) {
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			closeBoth()
		}
	}
	sent := wait.Go(func() { finish(outer, send()) })
	_, err := io.Copy(inner, outer)
	finish(inner, err)
	<-sent
}
