package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// stopStep bounds the short waits of a shutdown, such as for the last handler or the last output.
	stopStep = 200 * time.Millisecond
	// orphanLimit is how long a plugin may take to clean up after its host has died.
	orphanLimit = 1500 * time.Millisecond
	// foreignExitWait is the time between hashicorp/go-plugin's Shutdown and its kill.
	foreignExitWait = 2 * time.Second
	// hookOvertime is how long after the time to exit a plugin gives up on a shutdown hook, if no host has killed it.
	hookOvertime = time.Second
)

func (s *server) waitForStop(failed <-chan error) error {
	for {
		select {
		case err := <-failed:
			return err
		case <-s.dismissed.Done():
			return nil
		case signal := <-s.sys.Signals:
			// Otherwise Ctrl-C is meant for the host, which may still have work for the plugin.
			if signal != os.Interrupt || s.plan.waiting() || s.plan.traits().StopsOnInterrupt {
				return nil
			}
		}
	}
}

// stop lets calls finish, cancels those that do not, and runs the shutdown hooks.
// gRPC's stops run on goroutines, because both kinds can wait on a handler that never returns.
func (s *server) stop(grpcServer *grpc.Server) error {
	if wait.Closed(s.sys.Killed.Done()) {
		grpcServer.Stop()
		return nil
	}
	s.finishCalls()
	s.endpoint.Notice().Give()
	idle := s.endpoint.Drain()
	// Cancelled calls get up to half of the time that is left, and the hooks' context ends a tenth before the kill.
	left, start := s.timeToExit(), time.Now()
	drained := wait.For(idle, stopStep)
	s.endLife()
	if !drained {
		go grpcServer.Stop()
		select {
		case <-idle:
		case <-time.After(time.Until(start.Add(left / 2))):
		case <-s.sys.Killed.Done():
		}
	}
	// After a clean drain the server is still up. It refuses calls, but serves the hooks' handles.
	err := s.runShutdownHooks(start.Add(left-left/10), left/10+hookOvertime)
	s.stdio.flush()
	s.endServing()
	if drained {
		stopped := wait.Go(grpcServer.GracefulStop) // The last replies may not have been written yet.
		select {
		case <-stopped:
		case <-time.After(time.Until(start.Add(left))):
		case <-s.dismissed.Done():
		}
		if !wait.For(stopped, stopStep) {
			go grpcServer.Stop()
		}
	}
	return err
}

// finishCalls gives the calls in flight the grace period, unless the host has done that itself, or has died.
//
// A host that is built with goplugin is told first. It holds new calls back for the next
// process and replies when its calls have ended, so that no call is refused or lost on the way.
func (s *server) finishCalls() {
	grace, cancel := wait.WithTimeout(s.dismissed, s.config.Grace, nil)
	defer cancel()
	if host := s.Latest(); host.Hello() != nil && s.dismissed.Err() == nil {
		notice, cancel := wait.WithTimeout(s.dismissed, max(s.config.Grace, stopStep), nil)
		defer cancel()
		if host.Control(notice, wire.MethodStopping, new(emptypb.Empty), new(emptypb.Empty)) == nil {
			return
		}
	}
	s.endpoint.Notice().Give()
	select {
	case <-s.endpoint.Drain():
	case <-grace.Done():
	}
}

// timeToExit returns how long the plugin has before it is killed, or gives up by itself.
func (s *server) timeToExit() time.Duration {
	hostWait := time.Duration(s.Latest().Hello().GetExitWait())
	switch {
	case s.orphaned.Err() != nil:
		return orphanLimit
	case s.dismissed.Err() == nil:
		return min(s.config.ExitWait, cmp.Or(hostWait, s.config.ExitWait))
	}
	return cmp.Or(hostWait, foreignExitWait)
}

// runShutdownHooks gives the hooks a context with a deadline. If no host asked for the stop, there may be
// no host to kill the plugin, so it gives up on a hook that is still running overtime after that deadline.
func (s *server) runShutdownHooks(deadline time.Time, overtime time.Duration) error {
	if !s.started.Load() || s.sys.Killed.Err() != nil || len(s.config.ShutdownHooks) == 0 {
		return nil
	}
	ctx, cancel := context.WithDeadline(s.dispatcher.HookContext(context.Background()), deadline)
	defer cancel()
	// The parent-death signal can arrive before the lifeline closes, so the deadline may assume
	// a live host. It is shortened once the host is known to be dead.
	defer context.AfterFunc(s.orphaned, func() {
		wait.For(ctx.Done(), orphanLimit-orphanLimit/10)
		cancel()
	})()
	patience := s.sys.Killed
	if s.dismissed.Err() == nil {
		bounded, cancel := wait.WithTimeout(patience, time.Until(deadline)+overtime, nil)
		defer cancel()
		patience = bounded
	}
	var errs []error
	for _, hook := range slices.Backward(s.config.ShutdownHooks) {
		err := wait.Call(patience, func(context.Context) error { return hook(ctx) })
		if patience.Err() != nil {
			return errors.Join(append(errs, fmt.Errorf("%s: a shutdown hook did not return in time; see goplugin.WithGracePeriod", s.name()))...)
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: shutdown hook: %w", s.name(), err))
		}
	}
	return errors.Join(errs...)
}
