package goplugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// secure turns mutual TLS on. It must come before listen.
func (i *instance) secure(identity mtls.Identity) {
	i.identity = identity
	i.trusted.Store(new([]byte))
	i.config.TLS = identity.Config(func() []byte { return *i.trusted.Load() })
}

// makeDir gives the instance a socket directory of its own.
func (i *instance) makeDir() error {
	dir, err := transport.NewDir("")
	if err != nil {
		return err
	}
	i.place.Dir = dir
	i.cleanups = append(i.cleanups, func() {
		if !i.keepDir || dir != i.details.Dir {
			i.removeDir(dir)
		}
	})
	return nil
}

func (i *instance) removeDir(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		i.logger.Warn("cannot remove the plugin's socket directory", "error", err)
	}
}

// listen serves the host's services and handles. The plugin connects when it first needs them.
func (i *instance) listen() error {
	listener, err := i.place.Listen()
	if err != nil {
		return err
	}
	i.address = wire.AddressOf(listener.Addr())
	i.hostAddress.Store(&i.address.Address)
	d := &dispatcher{endpoint: i.endpoint, services: i.launcher.services, caller: i.latest}
	server := d.newServer(i.config, false)
	wire.RegisterUnary(server, wire.MethodRead, d.handleMethods()...)
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(netutil.LimitListener(listener, transport.MaxCallbackConns)) // It closes the listener, and the plugin's calls report any failure.
	}()
	i.cleanups = append(i.cleanups, func() {
		server.Stop()
		<-served
	})
	return nil
}

// greet makes the first round trip, which also tells goplugin's plugins from foreign ones.
func (i *instance) greet(ctx context.Context) *LaunchError {
	if err := i.dial(i.details.Network, i.details.Address); err != nil {
		return failed(PhaseConnect, err)
	}
	request := i.introduce(i.launcher.services)
	request.Address, request.ExitWait = i.address, int64(i.exitWait())
	hello, err := dialect.Greet(ctx, i.asPlugin(), request)
	switch code := status.Code(err); {
	case hello != nil:
		i.hello.Store(hello)
		// A lane would bypass a stats handler.
		if !i.noLane && len(i.clientStats) == 0 && slices.Contains(hello.GetLaneVersions(), lane.Version) {
			i.lanes.Store(lane.NewPool(i.conn.Load(), i.config, i.markLost))
		}
		return nil
	case err == nil:
		i.adoptForeign()
		return nil
	case ctx.Err() != nil:
		return failed(PhaseConnect, interrupted(ctx, "it did not answer the first call"))
	case code == codes.FailedPrecondition:
		return failed(PhaseStart, errors.New(logs.Printable(status.Convert(err).Message(), "")))
	case i.child != nil && await(i.exited(), lastReplies):
		return i.exitedEarly(PhaseConnect, "after its handshake")
	case i.child == nil:
		return failed(PhaseConnect, fmt.Errorf("cannot attach at %s; check that the plugin is still running: %w", i.details.Address, err))
	}
	return failed(PhaseConnect, fmt.Errorf("the first call to %s failed; the plugin must serve gRPC there, with the certificate that it announced: %w", i.details.Address, err))
}

// adoptForeign does for a foreign plugin what goplugin's own do not need.
func (i *instance) adoptForeign() {
	if i.child != nil {
		i.child.Guard(i.place.Dir)
	}
	if i.protocol.traits().SideServices {
		i.openBroker()
		i.spawn(i.copyStdio)
	}
}

func (i *instance) runBroker() {
	i.spawn(func() {
		stream, err := i.conn.Load().NewStream(i.ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, wire.MethodBroker)
		if err == nil {
			err = i.numeric.Run(i.ctx, stream)
		}
		i.numeric.Fail(fmt.Errorf("its broker has ended: %w", asRemote(err)))
	})
}

// runStartHooks runs the plugin's hooks and then the host's. On failure, it ends the process.
func (i *instance) runStartHooks(ctx context.Context) *LaunchError {
	// No supervisor has the instance yet, and a hook's calls wait for a crash to be settled.
	finished, crashed := make(chan struct{}), make(chan bool)
	hookCtx, cancel := context.WithCancel(context.WithValue(ctx, callerKey{}, i.link))
	defer cancel()
	go func() {
		select {
		case <-i.ended:
			close(i.settled)
			cancel()
			crashed <- true
		case <-finished:
			crashed <- false
		}
	}()
	err := i.callStartHooks(hookCtx)
	close(finished)
	if <-crashed {
		failure := failed(PhaseStart, i.err())
		if crash, ok := errors.AsType[*CrashError](i.err()); ok {
			failure.ExitCode, failure.Signal = crash.ExitCode, crash.Signal
		}
		return failure
	}
	if err == nil {
		return nil
	}
	defer close(i.settled)
	request := stopGracefully
	if ctx.Err() != nil {
		request, err = stopAtOnce, errors.Join(interrupted(ctx, "a start hook did not finish"), err)
	}
	if i.child == nil {
		request = stopAndDetach // It ran before this host came, and is not this host's to stop.
	}
	return failed(PhaseStart, errors.Join(err, i.request(request)))
}

func (i *instance) callStartHooks(ctx context.Context) error {
	for _, spec := range i.needed {
		if err := i.check(spec); err != nil {
			return err
		}
	}
	if i.child == nil {
		if err := i.protocol.dialect().Attach(ctx, i.asPlugin()); err != nil {
			return err
		}
	}
	if i.hello.Load().GetNeedsStart() {
		if err := i.direct.invoke(ctx, wire.MethodStart, new(emptypb.Empty), new(emptypb.Empty), nil); err != nil {
			return fmt.Errorf("its start hook failed: %w", err)
		}
	}
	for _, hook := range i.launcher.startHooks {
		if err := hook(ctx, i.direct); err != nil {
			return fmt.Errorf("the host's start hook failed: %w", err)
		}
	}
	return nil
}
