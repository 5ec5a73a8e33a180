package blackbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	moreOps["goexit"] = func(*probe, context.Context, *message) (*message, error) {
		runtime.Goexit()
		return nil, nil
	}
	moreOps["poll"] = func(_ *probe, ctx context.Context, _ *message) (*message, error) { return pollHost(ctx) }
	moreTraits["start-goexits"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.OnStart(func(context.Context) error { runtime.Goexit(); return nil })}
	}
	moreTraits["shutdown-goexits"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.OnShutdown(func(context.Context) error { runtime.Goexit(); return nil })}
	}
	programs["checking-host"] = checkingHostMain
}

// pollHost calls the host with short timeouts, from many goroutines, until the host refuses a call.
func pollHost(ctx context.Context) (*message, error) {
	host, err := probev1plugin.DispenseProbe(goplugin.Host(ctx))
	if err != nil {
		return nil, err
	}
	var refusal atomic.Pointer[error]
	var pollers sync.WaitGroup
	for range 100 {
		pollers.Go(func() {
			for refusal.Load() == nil && ctx.Err() == nil {
				ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
				if _, err := host.Do(ctx, &message{}); status.Code(err) == codes.ResourceExhausted {
					refusal.Store(&err)
				}
				cancel()
			}
		})
	}
	if pollers.Wait(); refusal.Load() == nil {
		return nil, ctx.Err()
	}
	return nil, *refusal.Load()
}

// hostFunc is a host service whose Do is a function.
type hostFunc struct {
	probev1plugin.UnimplementedProbe
	do func(context.Context, *message) (*message, error)
}

func (h hostFunc) Do(ctx context.Context, req *message) (*message, error) { return h.do(ctx, req) }

func servingFunc(do func(context.Context, *message) (*message, error)) goplugin.LaunchOption {
	return serving(hostFunc{do: do})
}

func TestBlockedHostServiceCannotHangClose(t *testing.T) {
	r := newRig(t)
	var mu sync.Mutex
	var blocked atomic.Int64
	mu.Lock()
	defer mu.Unlock()
	const budget = 192 << 20
	client, plugin := r.launch("", goplugin.WithGracePeriod(time.Second), goplugin.WithMemoryBudget(budget),
		servingFunc(func(_ context.Context, req *message) (*message, error) {
			blocked.Add(1)
			mu.Lock()
			defer mu.Unlock()
			return req, nil
		}))
	r.says(errOf(client.Do(r.ctx, &message{Op: "poll"})), "goplugin.WithMemoryBudget")
	above(r, "the number of blocked handlers", blocked.Load(), 4096)
	atMost(r, "the number of blocked handlers", blocked.Load(), budget/(32<<10))
	r.do(client, &message{})
	r.ok(r.background(plugin.Close)())
}

func TestThousandsOfNestedCalls(t *testing.T) {
	const calls = 5000
	r := newRig(t)
	var arrived sync.WaitGroup
	arrived.Add(calls)
	host := newProbe()
	// No call goes on until all have reached the host, so that any limit that makes calls wait is met.
	client, _ := r.launch("", servingFunc(func(ctx context.Context, req *message) (*message, error) {
		if req.GetOp() == "callback" {
			arrived.Done()
			arrived.Wait()
		}
		return host.Do(ctx, req)
	}))
	errs := make([]error, calls)
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() { _, errs[i] = client.Do(r.ctx, callback(callback(callback(nil)))) })
	}
	running.Wait()
	r.ok(errors.Join(errs...))
}

func TestCloseWaitsForHostServices(t *testing.T) {
	r := newRig(t)
	running := make(chan struct{})
	var returned atomic.Bool
	client, plugin := r.launch("", servingFunc(func(ctx context.Context, _ *message) (*message, error) {
		close(running)
		<-ctx.Done()
		<-time.After(300 * time.Millisecond) // It stands for rolling back.
		returned.Store(true)
		return nil, ctx.Err()
	}))
	ctx, cancel := context.WithCancel(r.ctx)
	result := r.background(func() error { return errOf(client.Do(ctx, callback(nil))) })
	receive(r, running)
	cancel()
	r.is(result(), context.Canceled)
	r.ok(plugin.Close())
	r.check(returned.Load(), "the host service was still running when Close returned")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestCloseWaitsForASharedWriter(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithGracePeriod(0))
	writing := make(chan struct{})
	var returned atomic.Bool
	handle, _, err := goplugin.ShareWriter(r.ctx, plugin, writerFunc(func(p []byte) (int, error) {
		close(writing)
		<-plugin.Done()
		<-time.After(100 * time.Millisecond) // It stands for a slow disk.
		returned.Store(true)
		return len(p), nil
	}))
	r.ok(err)
	result := r.background(func() error { return errOf(client.Do(r.ctx, &message{Op: "write", Writer: handle, Data: []byte("x")})) })
	receive(r, writing)
	r.ok(plugin.Close())
	r.check(returned.Load(), "the writer was still running when Close returned")
	r.is(result(), goplugin.ErrClosed)
}

type stalledWriter struct{ resume <-chan struct{} }

func (w stalledWriter) Write(p []byte) (int, error) {
	<-w.resume
	return len(p), nil
}

func TestStalledLoggerHoldsNothingUp(t *testing.T) {
	for name, option := range map[string]func(io.Writer) goplugin.LaunchOption{
		"logger": func(w io.Writer) goplugin.LaunchOption {
			return goplugin.WithLogger(slog.New(slog.NewTextHandler(w, nil)))
		},
		"writer": func(w io.Writer) goplugin.LaunchOption { return goplugin.WithOutput(w, w) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			resume := make(chan struct{})
			proceed := sync.OnceFunc(func() { close(resume) })
			defer proceed()
			client, plugin := r.launch("banner", quickRestart(3), option(stalledWriter{resume}))
			for range 2 {
				// The plugin cannot exit until it has printed more than any pipe or queue holds.
				err := errOf(client.Do(r.ctx, &message{Op: "exit", Text: strings.Repeat(strings.Repeat("x", 999)+"\n", 5000) + "last words"}))
				r.endsWith(as[*goplugin.CrashError](r, err).Stderr, "last words")
			}
			r.do(client, &message{})
			r.ok(plugin.Reload(r.ctx, self()))
			closed := r.background(plugin.Close)
			receive(r, plugin.Done())
			proceed()
			r.ok(closed())
		})
	}
}

func TestGoexitFailsOnlyItsCall(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", serving(newProbe()))
		pid, exit := plugin.PID(), &message{Op: "goexit"}
		handles, _ := r.shareReader(plugin, readerFunc(func([]byte) (int, error) { runtime.Goexit(); return 0, nil }))
		talk := goplugin.Converse(r.ctx, func(context.Context, func() (*message, error), func(*message) error) error {
			runtime.Goexit()
			return nil
		})
		for _, err := range []error{
			errOf(client.Do(r.ctx, exit)), errOf(client.Do(r.ctx, exit)), client.Down(r.ctx, exit, discard),
			errOf(client.Do(r.ctx, callback(exit))), errOf(client.Do(r.ctx, &message{Op: "read", Readers: handles})),
			client.Both(r.ctx, func() (*message, error) { runtime.Goexit(); return nil, nil }, discard), errOf(talk.Recv()),
		} {
			r.says(err, "runtime.Goexit")
		}
		equal(r, int(r.do(client, &message{Op: "pid"}).GetNumber()), pid)
	})
	r := newRig(t)
	_ = r.failLaunch(self(), "start-goexits", goplugin.PhaseStart, "runtime.Goexit")
	_, plugin := r.launch("shutdown-goexits")
	r.says(plugin.Close(), "runtime.Goexit")
	equal(r, r.logs.count("cleaned up"), 1)
}

// checkingHostMain runs a plugin under health checks. For each line of its stdin it prints the id of the process that answers a call.
func checkingHostMain() {
	client, plugin, err := probev1plugin.LaunchProbe(context.Background(), os.Args[0], mode(""), goplugin.WithHealthCheck(time.Millisecond, 2*time.Second))
	must(err)
	defer plugin.Close()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		resp, err := client.Do(context.Background(), &message{Op: "pid"})
		fmt.Println(resp.GetNumber(), err)
	}
}

func TestSuspendedHostSparesItsPlugin(t *testing.T) {
	r := newRig(t)
	host := exec.CommandContext(r.ctx, self())
	host.Env = append(os.Environ(), modeVariable+"=checking-host")
	stdin, err := host.StdinPipe()
	r.ok(err)
	stdout, err := host.StdoutPipe()
	r.ok(errors.Join(err, host.Start()))
	answers := bufio.NewReader(stdout)
	ask := func() (pid int) {
		r.ok(errOf(fmt.Fprintln(stdin)))
		answer, err := answers.ReadString('\n')
		r.ok(errors.Join(err, errOf(fmt.Sscan(answer, &pid))))
		equal(r, answer, fmt.Sprintln(pid, "<nil>"))
		return pid
	}
	pid := ask()
	// The plugin is frozen first and woken last, so that a check is waiting for its answer throughout.
	r.freeze(pid)
	<-time.After(50 * time.Millisecond)
	r.freeze(host.Process.Pid)
	<-time.After(2500 * time.Millisecond) // The suspension must outlast the check's timeout.
	r.thaw(host.Process.Pid)
	<-time.After(100 * time.Millisecond)
	r.thaw(pid)
	equal(r, ask(), pid)
	r.ok(errors.Join(stdin.Close(), host.Wait()))
}
