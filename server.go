package goplugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// server is a running plugin.
type server struct {
	*serveConfig
	plan       *servePlan
	sys        system
	endpoint   *endpoint
	dispatcher *dispatcher
	config     transport.Config
	place      transport.Place
	// ownsDir means that the plugin removes place.Dir when it ends.
	ownsDir bool
	calls   transport.Calls
	stdio   *stdio

	// host follows current, which changes when another host attaches.
	host    *peer
	current atomic.Pointer[link]

	// stopping ends when the plugin must stop at once: its host asked, or died.
	stopping context.Context
	stopNow  context.CancelFunc
	orphaned chan struct{}
	// life ends when the calls have, and is the context of background work.
	life    context.Context
	endLife context.CancelFunc
	// serving ends after the shutdown hooks, and takes the protocol's own streams with it.
	serving    context.Context
	endServing context.CancelFunc
	start      func() error
	started    atomic.Bool
}

func newServer(config *serveConfig, plan *servePlan, sys system) *server {
	s := &server{serveConfig: config, plan: plan, sys: sys, orphaned: make(chan struct{})}
	if limit, err := strconv.Atoi(sys.getenv(handshake.EnvMaxMessage)); err == nil && limit > 0 && config.maxMessage == 0 {
		config.maxMessage = limit
	}
	config.middleware = slices.Insert(config.middleware, 0, Middleware{UnaryServer: plan.protocol.dialect().Interceptor(s.learnHost)})
	s.endpoint = newEndpoint(&config.commonConfig, "host")
	s.config = s.endpoint.transport()
	s.host = &peer{endpoint: s.endpoint, route: s}
	s.dispatcher = &dispatcher{
		endpoint: s.endpoint, services: plan.services, caller: s.latest,
		host: s.host, calls: &s.calls, exitOnPanic: config.exitOnPanic,
	}
	s.stopping, s.stopNow = context.WithCancel(sys.killed)
	s.life, s.endLife = context.WithCancel(sys.killed)
	s.serving, s.endServing = context.WithCancel(sys.killed)
	s.start = sync.OnceValue(s.runStartHooks)
	return s
}

// The server is the route to whichever host is the latest.

func (s *server) latest() *link                            { return s.current.Load() }
func (s *server) enter(ctx context.Context) (*link, error) { return s.latest().enter(ctx) }
func (s *server) err() error                               { return s.latest().err() }

// newHost returns a link to a host that has not been introduced yet.
func (s *server) newHost() *link {
	l := newLink(s.endpoint, side{host: true})
	l.protocol, l.config, l.place = s.plan.protocol, s.config, s.place
	return l
}

func (s *server) run() error {
	defer s.stopNow()
	defer s.endLife()
	defer s.endServing()
	defer s.removeDir()
	listener, announcement, err := s.listen()
	if err != nil {
		return fmt.Errorf("%s cannot serve: %w", s.ownName(), err)
	}
	defer func() { _ = listener.Close() }() // The server has usually done so.
	s.current.Store(s.newHost())
	defer func() { s.latest().close(errors.New("the plugin has stopped")) }()
	if s.sys.parent != nil {
		s.takeOverProcess()
		defer s.endIfOrphaned()
	}
	if err := s.prepare(); err != nil {
		return fmt.Errorf("%s cannot start: %w", s.ownName(), err)
	}
	// The server is built while the host reads this and connects.
	_, err = fmt.Fprint(s.sys.stdout, announcement)
	grpcServer := s.newGRPCServer()
	failed := make(chan error, 1)
	go func() { failed <- grpcServer.Serve(listener) }()
	if err == nil {
		err = s.waitForStop(failed)
	}
	return errors.Join(err, s.stop(grpcServer))
}

// prepare does what goplugin's own hosts ask for after Hello, if no such host is coming.
func (s *server) prepare() error {
	if s.plan.engine != "" {
		if err := s.latest().dialHost(&wire.Address{Network: "tcp", Address: s.plan.engine}); err != nil {
			return err
		}
	}
	if s.plan.ourHost || s.plan.debugName != "" && !s.plan.protocol.traits().ForeignAttach {
		return nil
	}
	if len(s.required) > 0 && !s.plan.protocol.traits().HostListens && s.plan.debugName == "" {
		return fmt.Errorf("it requires the host service %s, and only a host built with goplugin can serve one", s.required[0])
	}
	return s.start()
}

func (s *server) runStartHooks() (err error) {
	defer s.sentinels.conclude(&err)
	for _, hook := range s.startHooks {
		if err := hook(s.dispatcher.context(s.life, s.latest())); err != nil {
			return err
		}
	}
	s.started.Store(true)
	return nil
}

// takeOverProcess routes the process's output to the host, and ties its life to the host's.
func (s *server) takeOverProcess() {
	if s.plan.debugName != "" {
		return // A person is watching, and the parent is a shell or a debugger.
	}
	if s.plan.protocol.traits().ReadsLogs || s.plan.ourHost {
		logToHost(s.sys.stderr, !s.plan.ourHost)
	}
	if s.plan.protocol.traits().SideServices && !s.plan.ourHost {
		s.stdio = captureStdout()
	}
	if s.plan.ourHost && s.sys.getenv(handshake.EnvLifeline) == "" || !s.plan.ourHost && s.outlive {
		return
	}
	go func() {
		s.sys.parent.Wait()
		close(s.orphaned)
		s.stopNow()
		time.Sleep(orphanLimit)
		s.exitOrphaned()
	}()
}

// endIfOrphaned covers a stop that the parent-death signal began just before the lifeline closed.
func (s *server) endIfOrphaned() {
	var wait time.Duration
	if s.stopping.Err() == nil && s.plan.ourHost && !s.plan.protocol.traits().StopsOnInterrupt {
		wait = stopStep / 4
	}
	if isClosed(s.orphaned) || await(s.orphaned, wait) {
		s.exitOrphaned()
	}
}

func (s *server) exitOrphaned() {
	s.removeDir()
	s.sys.parent.KillTree()
	os.Exit(1)
}

func (s *server) removeDir() {
	if s.ownsDir {
		_ = os.RemoveAll(s.place.Dir) // A host that is still alive tries too, and reports a failure.
	}
}

// learnHost connects to a host whose address came in a call.
func (s *server) learnHost(address string) error {
	if address == HostAddress(s.host) {
		return nil
	}
	return s.latest().dialHost(&wire.Address{Network: "tcp", Address: address})
}
