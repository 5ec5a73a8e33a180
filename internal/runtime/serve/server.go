package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/middleware"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// server is a running plugin. It is also the [conn.Route] to whichever host came last.
type server struct {
	config     *Config
	plan       *plan
	sys        System
	endpoint   *conn.Endpoint
	dispatcher *conn.Dispatcher
	handles    *handle.Table
	// listen fills in transport's TLS, and place.
	transport transport.Config
	place     transport.Place
	// ownsDir means that the plugin removes place.Dir when it ends.
	ownsDir bool
	stdio   *stdio
	// host changes when another host attaches.
	host atomic.Pointer[conn.Link]

	// dismissed ends when the plugin must stop at once, because its host asked for that or died.
	dismissed context.Context
	dismiss   context.CancelFunc
	// orphaned ends when the host has died.
	orphaned context.Context
	orphan   context.CancelFunc
	// life ends when the calls have ended, and is the context of background work.
	life    context.Context
	endLife context.CancelFunc
	// serving ends after the shutdown hooks, and takes the protocol's own streams with it.
	serving    context.Context
	endServing context.CancelFunc
	start      func() error
	started    atomic.Bool
}

func newServer(config *Config, plan *plan, sys System) *server {
	s := &server{config: config, plan: plan, sys: sys, handles: handle.NewTable()}
	endpoint := config.Endpoint
	endpoint.Handles = s.handles
	if limit, err := strconv.Atoi(sys.Launch.Getenv(handshake.EnvMaxMessage)); err == nil && limit > 0 && endpoint.MaxMessage == 0 {
		endpoint.MaxMessage = limit
	}
	endpoint.MaxMessage, endpoint.LogPanic = cmp.Or(endpoint.MaxMessage, plan.traits().MaxMessage), s.logPanic
	endpoint.Middleware = slices.Concat([]middleware.Set{{UnaryServer: plan.protocol.Dialect().Interceptor(s.learnHost)}}, endpoint.Middleware)
	s.endpoint = conn.NewEndpoint(endpoint, "host")
	s.transport = s.endpoint.Transport()
	s.dispatcher = s.endpoint.NewDispatcher(conn.DispatcherParams{
		Services: plan.services, Caller: s.Latest, Host: s.endpoint.NewPeer(s, nil), ExitOnPanic: config.ExitOnPanic,
	})
	s.dismissed, s.dismiss = context.WithCancel(sys.Killed)
	s.orphaned, s.orphan = context.WithCancel(context.Background())
	s.life, s.endLife = context.WithCancel(sys.Killed)
	s.serving, s.endServing = context.WithCancel(sys.Killed)
	s.start = sync.OnceValue(func() error { return fault.Guard(s.runStartHooks) })
	return s
}

func (s *server) name() string { return s.config.Endpoint.Name }

func (s *server) Latest() *conn.Link { return s.host.Load() }
func (s *server) Enter(ctx context.Context) (*conn.Link, <-chan struct{}, error) {
	return s.Latest().Enter(ctx)
}
func (s *server) Err() error                                    { return s.Latest().Err() }
func (*server) AwaitSuccessor(context.Context, *conn.Link) bool { return false }

// newHost returns a link to a host that has not been introduced yet.
func (s *server) newHost() *conn.Link {
	l := s.endpoint.NewLink(conn.LinkParams{Other: fault.Side{Host: true}, Traits: s.plan.traits(), Transport: s.transport})
	l.Settle(conn.Terms{Protocol: s.plan.protocol, Place: s.place})
	return l
}

// dialHost gives a link its host's address. With now, the socket is opened at once.
func (s *server) dialHost(host *conn.Link, address *wire.Address, now bool) error {
	if err := handshake.CheckLocal(address.GetNetwork(), address.GetAddress()); err != nil {
		return fmt.Errorf("the host's address: %w", err)
	}
	host.Settle(conn.Terms{Protocol: s.plan.protocol, Place: s.place, HostAddress: address.GetAddress()})
	if now {
		return host.DialNow(s.serving, address.GetNetwork(), address.GetAddress())
	}
	return host.Dial(address.GetNetwork(), address.GetAddress())
}

// learnHost connects to a host whose address came in the launch's arguments or in a call.
func (s *server) learnHost(address string) error {
	if host := s.Latest(); address != host.Terms().HostAddress {
		return s.dialHost(host, &wire.Address{Network: "tcp", Address: address}, false)
	}
	return nil
}

func (s *server) run() error {
	defer s.dismiss()
	defer s.endLife()
	defer s.endServing()
	defer s.removeDir()
	if s.plan.ourHost {
		go s.prepareHello()
	}
	if s.sys.CatchSignals != nil {
		s.sys.CatchSignals() // This waits for another thread, so it comes after the work above has begun.
	}
	listener, announcement, err := s.listen()
	if err != nil {
		return fmt.Errorf("%s cannot serve: %w", s.name(), err)
	}
	defer func() { _ = listener.Close() }() // The gRPC server has usually closed it already.
	s.host.Store(s.newHost())
	defer func() {
		s.Latest().Close(errors.New("the plugin has stopped"))
		s.handles.Await() // The values that the host never closed are being closed.
	}()
	if s.sys.Parent != nil {
		s.takeOverProcess()
		defer s.endIfOrphaned()
	}
	if err := s.prepare(); err != nil {
		return fmt.Errorf("%s cannot start: %w", s.name(), err)
	}
	// The announcement comes first, so that the gRPC server is built while the host reads it and connects.
	_, err = fmt.Fprint(s.sys.Stdout, announcement)
	grpcServer := s.newGRPCServer()
	failed := make(chan error, 1)
	go func() { failed <- grpcServer.Serve(listener) }()
	if err == nil {
		err = s.waitForStop(failed)
	}
	return errors.Join(err, s.stop(grpcServer))
}

// prepare runs the start hooks at once if the host is a foreign one, which will not ask for that.
func (s *server) prepare() error {
	if err := s.learnHost(s.plan.hostAddress); err != nil {
		return err
	}
	if s.plan.ourHost || s.plan.waiting() && !s.plan.traits().ForeignAttach {
		return nil
	}
	if len(s.config.Required) > 0 && !s.plan.traits().HostListens && !s.plan.waiting() {
		return fmt.Errorf("it requires the host service %s, and only a host built with goplugin can serve one", s.config.Required[0])
	}
	return withStack(s.start())
}

func (s *server) runStartHooks() (err error) {
	defer s.config.Endpoint.Errors.Conclude(&err)
	for _, hook := range s.config.StartHooks {
		if err := hook(s.dispatcher.HookContext(s.life)); err != nil {
			return err
		}
	}
	s.started.Store(true)
	return nil
}

// takeOverProcess routes the process's output to the host, and ties its life to the host's.
func (s *server) takeOverProcess() {
	if s.plan.waiting() {
		return // A person is watching, and the parent is a shell or a debugger.
	}
	if s.plan.traits().ReadsLogs || s.plan.ourHost {
		level := logs.HostLevel(s.sys.Launch.Getenv(handshake.EnvLogLevel))
		logToHost(s.sys.Stderr, level, !s.plan.ourHost)
	}
	if s.plan.traits().SideServices && !s.plan.ourHost {
		s.stdio = captureStdout()
	}
	if s.plan.ourHost && s.sys.Launch.Getenv(handshake.EnvLifeline) == "" || !s.plan.ourHost && s.config.Outlive {
		return
	}
	go func() {
		s.sys.Parent.Wait()
		s.orphan()
		s.dismiss()
		time.Sleep(orphanLimit)
		s.exitOrphaned()
	}()
}

// endIfOrphaned ends the plugin's descendants too if the host has died. The parent-death signal
// can begin a stop just before the lifeline closes, so after a signal it waits a moment to be sure.
func (s *server) endIfOrphaned() {
	var lag time.Duration
	if s.dismissed.Err() == nil && s.plan.ourHost && !s.plan.traits().StopsOnInterrupt {
		lag = stopStep / 4
	}
	if wait.For(s.orphaned.Done(), lag) {
		s.exitOrphaned()
	}
}

func (s *server) exitOrphaned() {
	s.removeDir()
	s.sys.Parent.KillTree()
	os.Exit(1)
}

func (s *server) removeDir() {
	if s.ownsDir {
		_ = os.RemoveAll(s.place.Dir) // A host that is still alive tries too, and reports a failure.
	}
}
