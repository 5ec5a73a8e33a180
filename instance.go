package goplugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// lastReplies is how long replies that a dead process had already sent get to arrive.
	lastReplies = 250 * time.Millisecond
	// killWait bounds the wait for a killed process, which the kernel can hold in a dead file system.
	killWait = 10 * time.Second
)

// child is a process that this host started.
type child interface {
	PID() int
	Done() <-chan struct{}
	Exit() process.Exit
	Kill()
	Interrupt()
	Guard(dir string)
	Abandon()
}

// instance is a host's side of one process of a plugin.
type instance struct {
	*link
	launcher *launcher
	command  command
	logger   *slog.Logger
	stderr   logs.Tail
	pid      int
	// child is nil for a plugin that was attached.
	child child
	// details is how to attach, but for the host's key.
	details attach.Details
	// needed is the services that the process before this one had.
	needed []accepted
	// address is where the host listens.
	address *wire.Address
	// identity is the zero value for plaintext.
	identity mtls.Identity
	// trusted is the plugin's certificate, which the host learns after it has begun to listen.
	trusted atomic.Pointer[[]byte]
	// reopened reads the output of an attached plugin, if that is possible.
	reopened *process.Output
	// cleanups run, last first, when the process has ended.
	cleanups []func()
	// keepDir leaves the socket directory to a plugin that goes on running.
	keepDir bool

	stopRequests chan stopRequest
	installed    chan struct{}
	// ended is closed when the process is gone and everything is released. stopErr is then valid.
	ended   chan struct{}
	stopErr error
}

type stopRequest int

const (
	stopGracefully stopRequest = iota
	stopAndDetach
	stopAtOnce
)

// stop drains the calls and ends the process, or only lets go of it.
func (i *instance) stop(detach bool) error {
	select {
	case <-i.calls.Drain():
	case <-time.After(i.grace):
	case <-i.ended:
	}
	if detach {
		return i.request(stopAndDetach)
	}
	return i.request(stopGracefully)
}

func (i *instance) request(request stopRequest) error {
	select {
	case i.stopRequests <- request:
	case <-i.ended:
	}
	<-i.ended
	return i.stopErr
}

// watch waits for whatever ends the process, and then releases it.
func (i *instance) watch() {
	defer close(i.ended)
	defer i.release()
	frozen := make(chan string, 1)
	// An attached plugin that no host launched is probably in a debugger.
	if i.launcher.healthInterval > 0 && i.details.Launched {
		i.spawn(func() { i.checkHealth(frozen) })
	}
	var reason string
	select {
	case request := <-i.stopRequests:
		i.end(closedError(i.other))
		i.stopErr = i.shutDown(request)
		return
	case reason = <-frozen:
	case <-i.exited():
	case <-i.lost.Done():
		if i.child == nil {
			reason = "the connection to the attached plugin was lost"
			i.awaitLastOutput()
		} else if !await(i.exited(), i.exitWait()) {
			reason = "it dropped its connection but kept running, so the host killed it"
		}
	}
	exit := i.kill()
	i.closeReopened()
	i.end(&CrashError{Plugin: i.other.plugin, PID: i.pid, ExitCode: exit.Code, Signal: exit.Signal, Reason: reason, Stderr: i.stderr.String()})
	await(i.calls.Drain(), lastReplies)
}

func (i *instance) crashed() bool {
	_, crashed := errors.AsType[*CrashError](i.err())
	return crashed
}

// exited is nil, and so never ready, for an attached plugin.
func (i *instance) exited() <-chan struct{} {
	if i.child == nil {
		return nil
	}
	return i.child.Done()
}

// kill never touches a process that this host did not start.
func (i *instance) kill() process.Exit {
	if i.child != nil {
		i.child.Kill()
		if await(i.child.Done(), killWait) {
			return i.child.Exit()
		}
	}
	return process.Exit{Code: -1}
}

func (i *instance) shutDown(request stopRequest) error {
	if request == stopAtOnce {
		i.kill()
		return nil
	}
	if i.keepDir = request == stopAndDetach; i.keepDir || !i.details.Launched {
		if i.child != nil {
			i.child.Abandon()
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), i.exitWait())
	defer cancel()
	asked := i.protocol.dialect().AskToExit(ctx, i.asPlugin())
	gone := i.exited()
	if i.child == nil {
		gone = i.lost.Done()
	}
	if asked {
		select {
		case <-gone:
		case <-ctx.Done():
		}
	}
	switch {
	case !asked:
		i.kill() // Nothing was left undone: it has no way to be asked.
	case ctx.Err() != nil && i.child == nil:
		i.keepDir = true
		return fmt.Errorf("attached %s (pid %d) did not shut down within %v, and is still running", i.other, i.pid, i.exitWait())
	case ctx.Err() != nil:
		i.kill()
		return fmt.Errorf("%s did not exit within %v, so the host killed it; see goplugin.WithGracePeriod", i.other, i.exitWait())
	case i.child == nil:
		i.awaitLastOutput()
	default:
		if exit := i.child.Exit(); exit.Code != 0 && exit.Signal != os.Interrupt {
			return fmt.Errorf("%s did not exit cleanly: %s%s", i.other, describeExit(exit.Code, exit.Signal), quoteOutput(i.stderr.String()))
		}
	}
	return nil
}

// awaitLastOutput waits for an attached plugin's shutdown hooks, which may still log
// and call the host. Not for long: a child of its own can hold the pipe for ever.
func (i *instance) awaitLastOutput() {
	if i.reopened != nil {
		await(i.reopened.Ended(), i.exitWait()/2)
	}
}

func (i *instance) asPlugin() dialect.Plugin {
	plugin := dialect.Plugin{
		Call: func(ctx context.Context, method string, req, reply proto.Message) error {
			return i.conn.Load().Invoke(ctx, method, req, reply)
		},
		Interrupt: func() {
			if i.child != nil {
				i.child.Interrupt()
			}
		},
		HostAddress: i.address.GetAddress(),
	}
	for _, a := range i.launcher.accepted {
		for _, method := range a.methods {
			plugin.Methods = append(plugin.Methods, "/"+a.service+"/"+method)
		}
	}
	return plugin
}

func (i *instance) release() {
	i.close(closedError(i.other))
	for _, cleanup := range slices.Backward(i.cleanups) {
		cleanup()
	}
}

// checkHealth takes any answer, even an error, as a sign of life.
func (i *instance) checkHealth(frozen chan<- string) {
	client := grpc_health_v1.NewHealthClient(i.conn.Load())
	for !await(i.ctx.Done(), i.launcher.healthInterval) {
		ctx, cancel := context.WithTimeout(i.ctx, i.launcher.healthTimeout)
		_, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: wire.HealthService})
		cancel()
		if status.Code(err) == codes.DeadlineExceeded {
			frozen <- fmt.Sprintf("it did not answer a health check within %v, so the host gave up on it", i.launcher.healthTimeout)
			return
		}
	}
}
