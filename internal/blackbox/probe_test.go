package blackbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

type message = probev1.Message

var (
	errNotFound = errors.New("not found")
	sentinels   = goplugin.Sentinels{"probe.not_found": errNotFound}
)

// probe does what each request's op says. It serves as a plugin, a host service and a shared service.
type probe struct {
	// gate releases the calls that are blocked. A test opens a plugin's gate with [rig.openGate].
	gate          chan struct{}
	setting       atomic.Value
	running, most atomic.Int64
	closed        atomic.Int64
	kept          sync.Map
}

func newProbe() *probe {
	p := &probe{gate: make(chan struct{})}
	p.setting.Store("")
	return p
}

func (p *probe) Close() error {
	p.closed.Add(1)
	slog.Debug("instance closed")
	return nil
}

func (p *probe) Repeatable(ctx context.Context, req *message) (*message, error) {
	return p.Do(ctx, req)
}
func (p *probe) Timed(ctx context.Context, req *message) (*message, error) { return p.Do(ctx, req) }

func (p *probe) Do(ctx context.Context, req *message) (*message, error) {
	if op := moreOps[req.GetOp()]; op != nil {
		return op(p, ctx, req)
	}
	switch req.GetOp() {
	case "":
		return req, nil
	case "warm":
		return req, warmLane(ctx, goplugin.Host(ctx))
	case "pid":
		return &message{Number: int64(os.Getpid()), Text: p.setting.Load().(string)}, nil
	case "set":
		p.setting.Store(req.GetText())
		return req, nil
	case "block":
		return req, p.block(ctx)
	case "roll-back": // Cleaning up after a cancellation takes longer than any step of a quick stop.
		err := p.block(ctx)
		<-time.After(time.Second)
		p.setting.Store("rolled back")
		return nil, err
	case "after-gate":
		if err := p.block(ctx); err != nil {
			return nil, err
		}
		return p.Do(ctx, req.GetInner())
	case "most":
		return &message{Number: p.most.Load()}, nil
	case "make":
		return &message{Data: make([]byte, req.GetNumber())}, nil
	case "invalid":
		return &message{Text: "\xff"}, nil
	case "nil":
		return nil, nil
	case "fail":
		return nil, failure(req.GetText())
	case "callback":
		other, err := probev1plugin.DispenseProbe(goplugin.Caller(ctx))
		if err != nil {
			return nil, err
		}
		return other.Do(ctx, req.GetInner())
	case "callback-streams":
		return req, exerciseStreams(ctx, goplugin.Host(ctx))
	}
	for _, group := range []func(context.Context, *message) (*message, error){p.inspect, p.misbehave, p.useHandles} {
		if resp, err := group(ctx, req); !errors.Is(err, errOtherOp) {
			return resp, err
		}
	}
	return nil, fmt.Errorf("unknown op %q", req.GetOp())
}

var errOtherOp = errors.New("not an op of this group")

func (p *probe) block(ctx context.Context) error {
	running := p.running.Add(1)
	defer p.running.Add(-1)
	for most := p.most.Load(); running > most && !p.most.CompareAndSwap(most, running); {
		most = p.most.Load()
	}
	slog.Debug("blocked")
	select {
	case <-p.gate:
		return nil
	case <-ctx.Done():
		slog.Debug("unblocked", "why", ctx.Err())
		return ctx.Err()
	}
}

type nilError struct{ text string }

func (e *nilError) Error() string { return e.text }

func failure(kind string) error {
	switch kind {
	case "details":
		st, err := status.New(codes.NotFound, "no such key").WithDetails(wrapperspb.String("key"))
		must(err)
		return st.Err()
	case "sentinel":
		return fmt.Errorf("get key: %w", errNotFound)
	case "eof":
		return io.EOF
	case "canceled":
		return fmt.Errorf("query: %w", context.Canceled)
	case "deadline":
		return fmt.Errorf("query: %w", context.DeadlineExceeded)
	case "unsupported":
		return fmt.Errorf("query: %w", errors.ErrUnsupported)
	case "unavailable":
		return status.Error(codes.Unavailable, "the database is down")
	case "forged":
		return &goplugin.CrashError{Plugin: "forged", ExitCode: 9}
	case "huge":
		return errors.New(strings.Repeat("x", 20<<20))
	case "nil-pointer":
		return (*nilError)(nil)
	}
	return errors.New(kind)
}

// revealed prints in full, which metadata.MD does not.
type revealed map[string][]string

// inspect reports what a call looks like from inside.
func (p *probe) inspect(ctx context.Context, req *message) (*message, error) {
	switch req.GetOp() {
	case "metadata":
		return &message{Text: strings.Join(metadata.ValueFromIncomingContext(ctx, req.GetText()), ",")}, nil
	case "context":
		md, _ := metadata.FromIncomingContext(ctx)
		method, _ := grpc.Method(ctx)
		caller, _ := peer.FromContext(ctx)
		_, hasDeadline := ctx.Deadline()
		return &message{Text: fmt.Sprintf("%q %s %s %t", revealed(md), method, caller.AuthInfo.AuthType(), hasDeadline)}, nil
	case "headers":
		must(grpc.SetHeader(ctx, metadata.Pairs("head", "h", "raw-bin", "\x00\xff", "user-agent", "dropped")))
		fallthrough
	case "trailers":
		must(grpc.SetTrailer(ctx, metadata.Pairs("tail", "t")))
		return p.Do(ctx, req.GetInner())
	case "bad-header":
		return req, grpc.SetHeader(ctx, metadata.Pairs("head", "two\nlines"))
	case "descriptors":
		return &message{Number: int64(countDescriptors())}, nil
	case "deadline":
		deadline, _ := ctx.Deadline()
		return &message{Number: int64(time.Until(deadline))}, nil
	case "process":
		dir, _ := os.Getwd()
		return &message{Text: fmt.Sprintf("stdin=%s dir=%s args=%q\n%s\n", stdinName(), dir, os.Args[1:], strings.Join(os.Environ(), "\n"))}, nil
	case "capabilities":
		host := goplugin.Host(ctx).Capabilities()
		return &message{Text: fmt.Sprintln(host.Name, host.Feature("dry-run"), host.Feature("other"), host.Method("probe.v1.Probe", "Down"))}, nil
	}
	return nil, errOtherOp
}

func (p *probe) misbehave(ctx context.Context, req *message) (*message, error) {
	switch req.GetOp() {
	case "panic":
		panic("handler bug")
	case "goroutine-panic":
		debug.SetTraceback("all")
		for range 500 { // Enough of a dump to push the first lines out of any tail.
			go func() { select {} }()
		}
		go func() { panic("goroutine bug") }()
		select {}
	case "exit":
		fmt.Fprint(os.Stderr, req.GetText())
		os.Exit(int(req.GetNumber()))
	case "exit-once": // The file remembers across processes.
		if file, err := os.OpenFile(req.GetText(), os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			must(file.Close())
			os.Exit(1)
		}
	case "stuck":
		slog.Debug("blocked")
		select {}
	case "child", "escaped-child":
		child := sleeper(req.GetOp() == "escaped-child")
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		must(child.Start())
		return &message{Number: int64(child.Process.Pid)}, nil
	case "hang-up":
		hangUp()
		select {}
	case "stderr", "stdout":
		out := os.Stderr
		if req.GetOp() == "stdout" {
			out = os.Stdout
		}
		for range max(1, req.GetNumber()) {
			_, err := out.Write(req.GetData())
			must(err)
		}
	case "log":
		slog.With("id", int64(1<<62+1)).WithGroup("g").WarnContext(ctx, req.GetText(), "ok", true)
	default:
		return nil, errOtherOp
	}
	return &message{}, nil
}

// Down sends Number messages, and then does what the request says.
func (p *probe) Down(ctx context.Context, req *message, send func(*message) error) error {
	for i := range req.GetNumber() {
		if err := send(&message{Number: i}); err != nil {
			return err
		}
	}
	resp, err := p.Do(ctx, req)
	if resp.GetText() != "" {
		return send(resp)
	}
	return err
}

// Up sums the numbers. A message with an op ends the call early.
func (p *probe) Up(ctx context.Context, recv func() (*message, error)) (*message, error) {
	for sum := new(message); ; {
		switch req, err := recv(); {
		case errors.Is(err, io.EOF):
			return sum, nil
		case err != nil:
			slog.Debug("recv failed", "canceled", errors.Is(err, context.Canceled))
			return nil, err
		case req.GetOp() != "":
			return p.Do(ctx, req)
		default:
			sum.Number += req.GetNumber()
		}
	}
}

// Both answers each message as Do would, until the op "end".
func (p *probe) Both(ctx context.Context, recv func() (*message, error), send func(*message) error) error {
	for {
		req, err := recv()
		if errors.Is(err, io.EOF) || req.GetOp() == "end" {
			return nil
		}
		if err == nil {
			req, err = p.Do(ctx, req)
		}
		if err == nil {
			err = send(req)
		}
		if err != nil {
			return err
		}
	}
}

// startBackground calls the host from the hook, and again later with the hook's context.
func (p *probe) startBackground(ctx context.Context) error {
	host, err := probev1plugin.DispenseProbe(goplugin.Host(ctx))
	if err != nil {
		return err
	}
	go func() {
		<-p.gate
		_, err := host.Do(ctx, &message{Op: "set", Text: "from the background"})
		slog.Info("background done", "ok", err == nil)
	}()
	_, err = host.Do(ctx, &message{Op: "callback", Inner: &message{Op: "set", Text: "from the hook"}})
	return err
}

// from returns a recv function over fixed messages.
func from(messages ...*message) func() (*message, error) {
	return func() (*message, error) {
		if len(messages) == 0 {
			return nil, io.EOF
		}
		next := messages[0]
		messages = messages[1:]
		return next, nil
	}
}

// exerciseStreams checks the three kinds of stream on any connection.
func exerciseStreams(ctx context.Context, conn grpc.ClientConnInterface) error {
	client, err := probev1plugin.DispenseProbe(conn)
	if err != nil {
		return err
	}
	return exerciseClient(ctx, client)
}

func exerciseClient(ctx context.Context, client probev1plugin.Probe) error {
	var got bytes.Buffer
	collect := func(m *message) error {
		fmt.Fprint(&got, m.GetNumber(), " ")
		return nil
	}
	downErr := client.Down(ctx, &message{Number: 3}, collect)
	sum, upErr := client.Up(ctx, from(&message{Number: 4}, &message{Number: 5}))
	if err := errors.Join(downErr, upErr, collect(sum), client.Both(ctx, from(&message{Number: 7}, &message{Number: 8}), collect)); err != nil {
		return err
	}
	if want := "0 1 2 9 7 8 "; got.String() != want {
		return fmt.Errorf("the streams gave %q, want %q", &got, want)
	}
	return nil
}

// useHandles opens and shares handles with whichever side called.
func (p *probe) useHandles(ctx context.Context, req *message) (*message, error) {
	caller := goplugin.Caller(ctx)
	switch req.GetOp() {
	case "read", "read-some":
		return readHandles(ctx, caller, req)
	case "keep":
		reader, err := goplugin.OpenReader(context.WithoutCancel(ctx), caller, req.GetReaders()[0])
		p.kept.Store("reader", reader)
		return &message{}, err
	case "read-kept":
		reader, _ := p.kept.Load("reader")
		data, err := io.ReadAll(reader.(io.Reader))
		return &message{Data: data}, err
	case "write":
		writer, err := goplugin.OpenWriter(ctx, caller, req.GetWriter())
		if err != nil {
			return nil, err
		}
		_, err = writer.Write(append(req.GetData(), make([]byte, req.GetNumber())...))
		return &message{}, errors.Join(err, writer.Close())
	case "use":
		service, closer, err := goplugin.OpenService(caller, probev1plugin.ProbeSpec, req.GetServices()["it"])
		if err != nil {
			return nil, err
		}
		resp, err := service.Do(ctx, req.GetInner())
		return resp, errors.Join(err, exerciseClient(ctx, service), closer.Close())
	case "instance":
		instance := newProbe()
		instance.setting.Store(req.GetText())
		handle, _, err := goplugin.ShareService(ctx, caller, probev1plugin.BindProbe(instance))
		return &message{Services: map[string]*gopluginpb.ServiceHandle{"it": handle}}, err
	case "reader":
		handle, _, err := goplugin.ShareReader(ctx, caller, strings.NewReader(req.GetText()))
		return &message{Inner: &message{Readers: []*gopluginpb.ReaderHandle{handle}}}, err
	}
	return nil, errOtherOp
}

func readHandles(ctx context.Context, caller goplugin.Peer, req *message) (*message, error) {
	resp := new(message)
	for _, handle := range append(req.GetReaders(), req.GetInner().GetReaders()...) {
		reader, err := goplugin.OpenReader(ctx, caller, handle)
		if err != nil {
			return nil, err
		}
		start := make([]byte, 8)
		n, err := reader.Read(start)
		resp.Data, resp.Number = append(resp.Data, start[:n]...), resp.GetNumber()+int64(n)
		if req.GetOp() == "read-some" {
			return resp, err
		}
		if err == nil {
			var rest int64
			rest, err = io.Copy(io.Discard, reader)
			resp.Number += rest
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
		if err := errors.Join(err, reader.Close()); err != nil {
			return nil, err
		}
	}
	return resp, nil
}
