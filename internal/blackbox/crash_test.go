package blackbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
)

func TestCrashReachesEveryCall(t *testing.T) {
	for name, test := range map[string]struct {
		// req crashes the plugin. Without one, the test kills it.
		req      *message
		traits   string
		exitCode int
		signal   os.Signal
		stderr   string
	}{
		"goroutine panics": {req: &message{Op: "goroutine-panic"}, exitCode: 2, stderr: "panic: goroutine bug"},
		"exit on panic":    {req: &message{Op: "panic"}, traits: "exit-on-panic", exitCode: 2, stderr: "panic: handler bug"},
		"os.Exit":          {req: &message{Op: "exit", Number: 7, Text: "giving up"}, exitCode: 7, stderr: "giving up"},
		"exit 0":           {req: &message{Op: "exit"}},
		"killed":           {exitCode: killedCode, signal: killedSignal},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryCarrier(t, func(r *rig) {
				client, plugin := r.launch(test.traits)
				talk := goplugin.Converse(r.ctx, client.Both)
				r.ok(talk.Send(&message{}))
				r.ok(errOf(talk.Recv()))
				unary := r.block(r.ctx, client.Do)
				down := r.background(func() error { return client.Down(r.ctx, &message{Number: 1 << 40}, discard) })
				up := r.background(func() error { return errOf(client.Up(r.ctx, func() (*message, error) { return &message{}, nil })) })
				var errs []error
				if test.req == nil {
					r.kill(plugin.PID())
				} else {
					errs = append(errs, errOf(client.Do(r.ctx, test.req)))
				}
				errs = append(errs, unary(), plugin.Err(), down(), up(), errOf(talk.Recv()), talk.Close(),
					errOf(client.Do(r.ctx, &message{})), client.Down(r.ctx, &message{}, discard))
				for _, err := range errs {
					crash := as[*goplugin.CrashError](r, err)
					equal(r, crash.ExitCode, test.exitCode)
					equal(r, crash.Signal, test.signal)
					equal(r, crash.PID, plugin.PID())
					equal(r, status.Code(err), codes.Unavailable)
					below(r, "the length of CrashError.Stderr", len(crash.Stderr), 17<<10)
					r.contains(crash.Stderr, test.stderr)
					r.says(err, test.stderr)
				}
				r.ok(r.leftovers()) // Even before Close.
				r.ok(plugin.Close())
				_ = as[*goplugin.CrashError](r, plugin.Err())
			})
		})
	}
}

func TestLastWordsAlwaysArrive(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		for range 40 {
			client, _ := r.launch("")
			err := errOf(client.Do(r.ctx, &message{Op: "exit", Number: 1, Text: strings.Repeat("noise\n", 3) + "last words"}))
			r.endsWith(as[*goplugin.CrashError](r, err).Stderr, "last words")
			equal(r, r.logs.count("last words"), 1)
		}
	})
}

func TestFrozen(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithGracePeriod(50*time.Millisecond))
		r.freeze(plugin.PID())
		for _, req := range []*message{{Data: make([]byte, 32<<20)}, {}} {
			ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
			r.is(errOf(client.Do(ctx, req)), context.DeadlineExceeded)
			cancel()
		}
		stuck := r.background(func() error { return errOf(client.Do(r.ctx, &message{})) })
		r.says(plugin.Close(), "so the host killed it")
		r.is(stuck(), goplugin.ErrClosed)
	})
}

func TestDroppedConnection(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", goplugin.WithGracePeriod(0))
		r.contains(as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "hang-up"}))).Reason, "dropped its connection")
	})
}

func TestOutputFloods(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	line := append(bytes.Repeat([]byte("x"), 64<<10-1), '\n')
	before := heapInUse()
	r.do(client, &message{Op: "stderr", Data: line, Number: 1600})
	r.do(client, &message{Op: "stderr", Data: line[:32<<10], Number: 320})
	below(r, "the host's heap in the middle of a 10 MiB line", heapInUse(), before+8<<20)
	r.do(client, &message{Op: "stdout", Data: line[:32<<10], Number: 32})
	r.ok(plugin.Close())
	equal(r, r.logs.longest, 1<<20)
	atLeast(r, "the bytes logged", r.logs.bytes, 1600*(len(line)-1)+11<<20)
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestLogs(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	const hostile = "two\nlines \x1b[2J\x00"
	r.do(client, &message{Op: "log", Text: hostile})
	equal(r, r.logs.await(r, hostile), fmt.Sprint("WARN id=", int64(1<<62+1), " g=[ok=true] plugin=blackbox.test"))
	for line, want := range map[string][2]string{
		`{"@message":42}`: {`{"@message":42}`, "INFO"},
		`{"@level":"error","@message":"hclog","n":9007199254740993}`: {"hclog", "ERROR n=9007199254740993"},
		`{"level":"DEBUG","msg":"slog","k":"v"}`:                     {"slog", "DEBUG k=v"},
		`[WARN] plain`:                                               {"[WARN] plain", "WARN"},
	} {
		for _, stream := range []string{"stderr", "stdout"} {
			r.do(client, &message{Op: stream, Data: []byte(line + "\r\n")})
			equal(r, r.logs.await(r, want[0]), want[1]+" plugin=blackbox.test")
		}
	}
}

// slowLogger takes its time over each record, until quick is closed.
type slowLogger struct {
	slog.Handler
	quick <-chan struct{}
}

func (h slowLogger) WithAttrs([]slog.Attr) slog.Handler { return h }

func (h slowLogger) Handle(context.Context, slog.Record) error {
	select {
	case <-time.After(50 * time.Millisecond):
	case <-h.quick:
	}
	return nil
}

func TestLastWordsOutrunASlowLogger(t *testing.T) {
	r := newRig(t)
	quick := make(chan struct{})
	defer close(quick)
	client, _ := r.launch("", goplugin.WithLogger(slog.New(slowLogger{r.logs, quick})))
	err := errOf(client.Do(r.ctx, &message{Op: "exit", Number: 1, Text: strings.Repeat("noise\n", 5000) + "last words"}))
	r.endsWith(as[*goplugin.CrashError](r, err).Stderr, "last words")
}
