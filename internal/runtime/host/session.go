package host

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// lastReplies is how long the replies that a dead process had already sent get to arrive.
	lastReplies = 250 * time.Millisecond
	// lastLogs is how long a process's last output may hold up the news of its end. The rest is logged afterwards.
	lastLogs = 500 * time.Millisecond
	// failedLaunchLogs is the same for a launch that fails, after which the host may well exit.
	failedLaunchLogs = 2 * time.Second
)

// atOnce is the intent to kill a process without asking it to exit.
const atOnce runner.Intent = -1

// Session is the host's side of one process, from its start to its end. It implements [supervisor.Process].
type Session struct {
	plugin *Plugin
	// config is the plugin's, unless a set has chosen another for the process's file.
	config  *Config
	side    fault.Side
	process runner.Process
	found   runner.Found
	link    *conn.Link
	output  *logs.Output
	// address is where the host serves the process's calls.
	address       *wire.Address
	stopCallbacks func()
	// serving is the [Program.Serving] of the process's program.
	serving func()

	// compared is closed when the plugin's schema has been compared with the host's.
	compared chan struct{}
	// notified is set once the plugin has been told to finish its calls.
	notified atomic.Bool
	// netRPCDrained calls drainNetRPC once.
	netRPCDrained func() <-chan struct{}
	// counting is set while the plugin is being asked for its handles. If it had none, noHandlesSince
	// is the end of the use that came before the question.
	counting       atomic.Bool
	noHandlesSince atomic.Pointer[time.Time]

	// watch receives from stops and condemned, and closes ended.
	stops     chan runner.Intent
	condemned chan string
	ended     chan struct{}
	// crash, intent and stopErr are valid after ended.
	crash   *fault.CrashError
	intent  runner.Intent
	stopErr error
}

// Name returns the plugin's name.
func (s *Session) Name() string { return s.side.Plugin }

// PID returns the process's id, or 0 if that is not known.
func (s *Session) PID() int { return s.found.PID }

// Details returns what a later host needs in order to attach, or says why no later host could.
func (s *Session) Details() (attach.Details, error) { return s.process.Details() }

// LeftRunning is valid after Ended. It reports whether the host has only let go of the process.
func (s *Session) LeftRunning() bool {
	return s.intent == runner.Detach || s.found.Debugged || s.found.Attached && s.intent == runner.Undo
}

// Usage returns what the process has taken of the machine. That is nothing for a plugin on a goroutine.
func (s *Session) Usage() process.Usage {
	if s.found.PID == 0 || s.found.PID == os.Getpid() {
		return process.Usage{}
	}
	usage := process.Measure(s.found.PID)
	if wait.Closed(s.process.Exited()) { // The id may have become another process's.
		return process.Usage{}
	}
	return usage
}

// Admit implements [supervisor.Process].
func (s *Session) Admit() bool { return s.link.Admit(false) }

// Drain implements [supervisor.Process].
func (s *Session) Drain() <-chan struct{} {
	if s.link.NetRPC() != nil {
		return s.netRPCDrained()
	}
	drained := s.link.Drain()
	if !wait.Closed(drained) && s.link.Hello() != nil && !s.notified.Swap(true) {
		s.link.Go(func(ctx context.Context) {
			// A plugin that lacks the method finishes its calls in its own time.
			_ = s.link.Control(ctx, wire.MethodDrain, new(emptypb.Empty), new(emptypb.Empty))
		})
	}
	return drained
}

// CutOff implements [supervisor.Process].
func (s *Session) CutOff() { s.link.End(fault.Drained(s.side)) }

// Leaving implements [supervisor.Process].
func (s *Session) Leaving() <-chan struct{} { return s.link.Leaving() }

// Ended is closed when the process is gone, and all that the host held for it is released.
func (s *Session) Ended() <-chan struct{} { return s.ended }

// Crash is valid after Ended. It is nil if the host asked for the end.
func (s *Session) Crash() error {
	if s.crash == nil {
		return nil
	}
	return s.link.Err()
}

// Expel gives a process that says that it is stopping the time that Close would give it.
func (s *Session) Expel() {
	if s.found.Debugged {
		return
	}
	exitWait := s.config.ExitWait
	s.link.Go(func(ctx context.Context) {
		ctx, cancel := wait.WithTimeout(ctx, exitWait, nil)
		defer cancel()
		// The plugin may allow its calls more time than the host does. Being asked makes it cancel them and run its hooks.
		if !wait.Closed(s.Drain()) {
			s.found.Protocol.Dialect().AskToExit(ctx, s.connection().Plugin)
		}
		<-ctx.Done()
		s.condemn(fmt.Sprintf("it began to stop but did not exit within %v, so the host gave up on it; see goplugin.WithGracePeriod", exitWait))
	})
}

// Stop implements [supervisor.Process].
func (s *Session) Stop() error { return s.end(runner.Close) }

func (s *Session) end(intent runner.Intent) error {
	select {
	case s.stops <- intent:
	case <-s.ended:
	}
	<-s.ended
	return s.stopErr
}

// condemn has the process killed, and reported as crashed for a reason. The first reason stands.
func (s *Session) condemn(reason string) {
	select {
	case s.condemned <- reason:
	default:
	}
}

// watch waits for whatever ends the process, and then releases it.
func (s *Session) watch() {
	defer close(s.ended)
	defer s.release()
	if s.config.HealthInterval > 0 && !s.found.Debugged {
		s.link.Go(s.checkHealth)
	}
	var reason string
	select {
	case s.intent = <-s.stops:
		s.link.End(fault.Closed(s.side))
		if s.intent == atOnce {
			s.process.Kill()
		} else {
			s.stopErr = s.process.Stop(s.intent, s.connection())
		}
		return
	case reason = <-s.condemned:
	case <-s.process.Exited():
	case <-s.link.Lost():
		reason = s.process.Disconnected()
	}
	exit := s.process.Kill()
	if client := s.link.NetRPC(); client != nil {
		client.AwaitOutput() // The last words may still be in the connection.
	}
	reason = cmp.Or(exit.Reason, reason)
	s.crash = &fault.CrashError{Plugin: s.side.Plugin, PID: s.found.PID, ExitCode: exit.Code, Signal: exit.Signal, Reason: reason, Stderr: s.output.LastWords()}
	s.link.End(s.crash)
	wait.For(s.link.Drain(), lastReplies)
}

func (s *Session) release() {
	// Closing a connection runs the host's stats handlers, which could block.
	s.link.End(fault.Closed(s.side))
	wait.For(wait.Go(func() {
		closed := wait.Go(func() { s.link.Close(s.link.Err()) })
		s.stopCallbacks()
		<-closed
	}), s.config.ExitWait)
	s.process.Release()
	s.plugin.live.remove(s)
	s.output.Flush(lastLogs)
}

func (s *Session) connection() runner.Connection {
	plugin := dialect.Plugin{Call: s.link.Control, Interrupt: s.process.Interrupt, HostAddress: s.address.GetAddress()}
	for _, a := range s.config.Accepted {
		for _, method := range a.Methods {
			plugin.Methods = append(plugin.Methods, "/"+a.Service+"/"+method)
		}
	}
	return runner.Connection{Plugin: plugin, Lost: s.link.Lost(), Follow: s.link.Follow}
}

// checkHealth takes any answer, even an error, as a sign of life. The call has no
// deadline of its own, which would go on running while the host is suspended.
func (s *Session) checkHealth(life context.Context) {
	interval, timeout := s.config.HealthInterval, s.config.HealthTimeout
	request := &grpc_health_v1.HealthCheckRequest{Service: wire.HealthService}
	for timer := time.NewTimer(interval); ; timer.Reset(interval) {
		select {
		case <-life.Done():
			return
		case <-timer.C:
		}
		answered := wait.Go(func() { _ = s.link.Control(life, wire.MethodHealth, request, new(grpc_health_v1.HealthCheckResponse)) })
		if !wait.For(answered, timeout) {
			s.condemn(fmt.Sprintf("it did not answer a health check within %v, so the host gave up on it", timeout))
			return
		}
	}
}
