package goplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
)

const (
	// stopStep bounds a wait for something that is nearly done, or never will be.
	stopStep = 200 * time.Millisecond
	// orphanLimit is how long a plugin may take to clean up after its host has died.
	orphanLimit = 1500 * time.Millisecond
	// foreignExitWait is the time between hashicorp/go-plugin's Shutdown and its kill.
	foreignExitWait = 2 * time.Second
)

func (s *server) waitForStop(failed <-chan error) error {
	for {
		select {
		case err := <-failed:
			return err
		case <-s.stopping.Done():
			return nil
		case signal := <-s.sys.signals:
			// Otherwise Ctrl-C is for the host, which may still have work for the plugin.
			if signal != os.Interrupt || s.plan.debugName != "" || s.plan.protocol.traits().StopsOnInterrupt {
				return nil
			}
		}
	}
}

// stop lets calls finish, cancels those that do not, and runs the shutdown hooks.
// gRPC's stops run on goroutines, because both can wait on a handler that never returns.
func (s *server) stop(grpcServer *grpc.Server) error {
	if s.sys.killed.Err() != nil {
		grpcServer.Stop()
		return nil
	}
	idle := s.calls.Drain()
	s.awaitUnlessStopping(idle, s.grace)
	// Cancelled calls get up to half of the time that is left, and the hooks end a tenth before the kill.
	left := s.timeToExit()
	start := time.Now()
	drained := await(idle, stopStep)
	s.endLife()
	if !drained {
		go grpcServer.Stop()
		select {
		case <-idle:
		case <-time.After(time.Until(start.Add(left / 2))):
		case <-s.sys.killed.Done():
		}
	}
	// After a clean drain the server is still up. It refuses calls, so that the host knows that they never ran.
	ctx, cancel := context.WithDeadline(context.Background(), start.Add(left-left/10))
	defer cancel()
	err := s.runShutdownHooks(ctx)
	s.stdio.flush()
	s.endServing()
	if drained {
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			grpcServer.GracefulStop() // The last replies may not have been written yet.
		}()
		s.awaitUnlessStopping(stopped, time.Until(start.Add(left)))
		if !await(stopped, stopStep) {
			go grpcServer.Stop()
		}
	}
	return err
}

// awaitUnlessStopping waits for what matters only to a host that has neither asked for the stop nor died.
func (s *server) awaitUnlessStopping(done <-chan struct{}, timeout time.Duration) {
	select {
	case <-done:
	case <-time.After(timeout):
	case <-s.stopping.Done():
	}
}

func (s *server) timeToExit() time.Duration {
	switch {
	case isClosed(s.orphaned):
		return orphanLimit
	case s.stopping.Err() == nil:
		return s.exitWait()
	}
	return cmp.Or(time.Duration(s.latest().hello.Load().GetExitWait()), foreignExitWait)
}

func (s *server) runShutdownHooks(ctx context.Context) error {
	if !s.started.Load() || isClosed(s.sys.killed.Done()) {
		return nil
	}
	var errs []error
	for _, hook := range slices.Backward(s.shutdownHooks) {
		if err := hook(s.dispatcher.context(ctx, s.latest())); err != nil {
			errs = append(errs, fmt.Errorf("%s: shutdown hook: %w", s.ownName(), err))
		}
	}
	return errors.Join(errs...)
}
