//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	// Sent over gRPC, this op shuts down the sockets that the plugin has accepted on its other listeners.
	moreOps["break-lanes"] = func(_ *probe, ctx context.Context, _ *message) (*message, error) {
		caller, _ := peer.FromContext(ctx)
		broken := new(message)
		for fd := 3; fd < 64; fd++ {
			name, _ := syscall.Getsockname(fd)
			local, isUnix := name.(*syscall.SockaddrUnix)
			if _, err := syscall.Getpeername(fd); err == nil && isUnix && strings.HasPrefix(local.Name, "/") && local.Name != caller.LocalAddr.String() {
				must(syscall.Shutdown(fd, syscall.SHUT_RDWR))
				broken.Number++
			}
		}
		return broken, nil
	}
}

func TestLaneCallThatExpiredDuringAPauseNeverRuns(t *testing.T) {
	onEachLane(t, func(r *rig) {
		client, plugin := r.launch("")
		pool := lanesOf(plugin)
		descriptors := func() int64 {
			census, err := overGRPC(r.ctx, plugin, &message{Op: "census"})
			r.ok(err)
			return census.GetNumber()
		}
		withLane := descriptors()
		r.freeze(plugin.PID())
		// On a loaded machine a call can expire before it has taken the lane.
		for idle := 1; idle > 0; idle, _ = pool.Stats() {
			ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
			r.is(errOf(client.Do(ctx, &message{Op: "set", Text: "ran late"})), context.DeadlineExceeded)
			cancel()
		}
		r.signal(plugin.PID(), syscall.SIGCONT)
		r.eventually("the plugin has closed the lane", func() error {
			if now := descriptors(); now >= withLane {
				return fmt.Errorf("it has %d descriptors, and had %d with the lane", now, withLane)
			}
			return nil
		})
		equal(r, r.do(client, &message{Op: "pid"}).GetText(), "")
	})
}

func TestAbandonedLaneIsClosedWhileItsHandlerIsStuck(t *testing.T) {
	onEachLane(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithGracePeriod(time.Millisecond))
		before, err := overGRPC(r.ctx, plugin, &message{Op: "census"})
		r.ok(err)
		for range 3 {
			ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
			r.is(errOf(client.Do(ctx, &message{Op: "stuck"})), context.DeadlineExceeded)
			cancel()
			r.ok(r.warm(r.ctx, plugin))
		}
		r.eventually("the plugin has closed the abandoned lanes", func() error {
			now, err := overGRPC(r.ctx, plugin, &message{Op: "census"})
			if err == nil && now.GetNumber() > before.GetNumber() {
				err = fmt.Errorf("its descriptors went from %d to %d", before.GetNumber(), now.GetNumber())
			}
			return err
		})
	})
}

func TestFrozenPluginDoesNotHoldALaneCallPastItsContext(t *testing.T) {
	onEachLane(t, func(r *rig) {
		client, plugin := r.launch("")
		r.freeze(plugin.PID())
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		// The request is more than the socket holds, so the call blocks in its write.
		result := r.background(func() error { return errOf(client.Do(ctx, &message{Data: make([]byte, 8<<20)})) })
		r.eventually("the call has taken the lane", func() error {
			if idle, _ := lanesOf(plugin).Stats(); idle > 0 {
				return errors.New("the lane is idle")
			}
			return nil
		})
		cancel()
		r.is(result(), context.Canceled)
		r.signal(plugin.PID(), syscall.SIGCONT)
		r.do(client, &message{})
	})
}

func TestCallThatADeadLaneCouldNotTakeGoesToTheNextProcess(t *testing.T) {
	onEachLane(t, func(r *rig) {
		client, plugin := r.launch("", quickRestart(1), goplugin.WithGracePeriod(time.Millisecond))
		first := int64(plugin.PID())
		broken, err := overGRPC(r.ctx, plugin, &message{Op: "break-lanes"})
		r.ok(err)
		equal(r, broken.GetNumber(), 1)
		// A side that is still awake takes a request from shared memory without its socket.
		r.eventually("the plugin has closed the lane", func() error {
			left, err := overGRPC(r.ctx, plugin, &message{Op: "break-lanes"})
			if left.GetNumber() > 0 {
				return errors.New("its socket is still open")
			}
			return err
		})
		differs(r, "the process that answered", r.do(client, &message{Op: "pid"}).GetNumber(), first)
	})
}

func TestLanesOpenAfterTheirDirectoryIsRemoved(t *testing.T) {
	onEachLane(t, func(r *rig) {
		client, plugin := r.launch("")
		blocked := r.block(r.ctx, client.Do)
		dirs, err := filepath.Glob(r.tmp + "/goplugin*")
		r.ok(err)
		equal(r, len(dirs), 1)
		r.ok(os.RemoveAll(dirs[0]))
		r.ok(r.warm(r.ctx, plugin)) // The first lane is busy, so this waits for a second.
		r.signal(plugin.PID(), syscall.SIGUSR1)
		r.ok(blocked())
		idle, _ := lanesOf(plugin).Stats()
		equal(r, idle, 2)
	})
}

// BenchmarkSmallUnary shows what a lane saves, as the ratios of its results.
func BenchmarkSmallUnary(b *testing.B) {
	for name, opts := range map[string][]goplugin.LaunchOption{"grpc": {goplugin.WithoutDirectLane()}, "lane": {goplugin.WithoutSharedMemory()}, "shared": nil} {
		b.Run(name, func(b *testing.B) {
			client, plugin, err := probev1plugin.LaunchProbe(b.Context(), self(), append(opts, mode(""), goplugin.WithLogger(slog.New(slog.DiscardHandler)))...)
			must(err)
			defer plugin.Close()
			req := &message{Data: make([]byte, 64)}
			for b.Loop() {
				must(errOf(client.Do(b.Context(), req)))
			}
		})
	}
}
