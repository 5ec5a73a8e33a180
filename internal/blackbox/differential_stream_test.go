//go:build unix

package blackbox_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// A streamScript is all that the two sides do in one stream. Each side derives it from its seed.
type streamScript struct {
	seed     int64
	method   string
	desc     grpc.StreamDesc
	outgoing metadata.MD
	// Each message is given by its size. In lock step, each request gets one response.
	requests, responses []int
	lockStep            bool
	// prepared makes both sides encode their messages ahead.
	prepared bool
	// early makes the handler end while the caller is still sending.
	early bool
	// cancelled makes the handler wait for the caller's cancellation, in place of ending.
	cancelled       bool
	header, trailer metadata.MD
	sendsHeader     bool
	outcome         handlerOutcome
	failure         error
}

func newStreamScript(seed int64) streamScript {
	random := mathrand.New(mathrand.NewPCG(uint64(seed), 1))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := streamScript{
		seed: seed, outgoing: plainMetadata(random), header: plainMetadata(random), trailer: plainMetadata(random),
		sendsHeader: oneIn(3), prepared: oneIn(8), failure: randomFailure(random),
		outcome: pick(random, replies, replies, replies, fails, fails, panics, goexits),
	}
	delete(s.header, "none") // gRPC would send a header for this key, though the key has no value.
	name := pick(random, "Down", "Up", "Both", "Both")
	s.method = "/probe.v1.Probe/" + name
	s.desc = grpc.StreamDesc{ClientStreams: name != "Down", ServerStreams: name != "Up"}
	sizes := func(many bool) []int {
		count := 1
		if many {
			count = pick(random, 0, 1, 2, 3, 5, 100)
		}
		sizes := make([]int, count)
		for i := range sizes {
			sizes[i] = pick(random, 0, 0, 100, 4086+random.IntN(12), pluginLimit)
		}
		return sizes
	}
	s.requests, s.responses = sizes(s.desc.ClientStreams), sizes(s.desc.ServerStreams)
	switch {
	case oneIn(8) && s.desc.ClientStreams:
		s.early = true
	case oneIn(8) && s.desc.ServerStreams:
		s.cancelled, s.responses = true, append(s.responses, 0) // A response shows that the requests have been read.
	case oneIn(12) && len(s.responses) > 0:
		s.responses[len(s.responses)-1] = pluginLimit + 1
		s.outcome = replies
	case oneIn(2) && name == "Both":
		s.lockStep, s.responses = true, s.requests
	}
	if name == "Up" && s.outcome != replies {
		s.responses = nil
	}
	return s
}

func (s streamScript) oversized() bool { return slices.Contains(s.responses, pluginLimit+1) }

//nolint:staticcheck // Encode takes the deprecated type.
func (s streamScript) send(stream grpc.Stream, index, size int) error {
	m := shape(&message{Number: int64(index)}, size, "")
	if !s.prepared {
		return stream.SendMsg(m)
	}
	prepared := new(grpc.PreparedMsg)
	must(prepared.Encode(stream, m))
	return stream.SendMsg(prepared)
}

// streamView is what one side has seen of one stream: its code, and its stats handler.
type streamView struct {
	mu     sync.Mutex
	lines  []string
	events []string
	ended  chan struct{}
	end    func()
	onLane atomic.Int64
}

// streamViews holds a *streamView for each side of each stream.
var streamViews sync.Map

func viewOf(side, id string) *streamView {
	fresh := &streamView{ended: make(chan struct{})}
	fresh.end = sync.OnceFunc(func() { close(fresh.ended) })
	view, _ := streamViews.LoadOrStore(side+id, fresh)
	return view.(*streamView)
}

func (v *streamView) note(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.lines = append(v.lines, fmt.Sprintf(format, args...))
}

// text waits for the stream's end. gRPC reports headers from goroutines of its own, so the events are sorted.
func (v *streamView) text(s streamScript) string {
	<-v.ended
	v.mu.Lock()
	defer v.mu.Unlock()
	events := slices.DeleteFunc(slices.Sorted(slices.Values(v.events)), func(event string) bool {
		// gRPC reports success for a stream whose sender has met the end, whatever the status.
		byChance := s.early && (strings.HasPrefix(event, "client sent") || strings.HasPrefix(event, "client ended")) ||
			(s.cancelled || s.oversized()) && (strings.Contains(event, "trailer") || strings.Contains(event, "header")) ||
			s.outcome == goexits && strings.HasPrefix(event, "server")
		return byChance
	})
	return strings.Join(slices.Concat(v.lines, events), "\n")
}

// viewRecorder is the stats handler that fills the views in.
type viewRecorder struct {
	callCounter
	side string
}

type viewKey struct{}

func (r *viewRecorder) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	md, _ := metadata.FromIncomingContext(ctx)
	if r.side == "client" {
		md, _ = metadata.FromOutgoingContext(ctx)
	}
	var view *streamView
	if md["stream-id"] != nil {
		view = viewOf(r.side, md["stream-id"][0])
		view.note("tagged")
	}
	return context.WithValue(ctx, viewKey{}, view)
}

func (r *viewRecorder) HandleRPC(ctx context.Context, event stats.RPCStats) {
	view, _ := ctx.Value(viewKey{}).(*streamView)
	if view == nil {
		return
	}
	var text string
	switch event := event.(type) {
	case *stats.Begin:
		text = fmt.Sprint("began ", event.Client, event.IsClientStream, event.IsServerStream)
	case *stats.InHeader:
		text = "got the header " + event.FullMethod + applicationMetadata(event.Header)
	case *stats.OutHeader:
		text = "put the header " + event.FullMethod + applicationMetadata(event.Header)
	case *stats.InTrailer:
		text = "got the trailer " + applicationMetadata(event.Trailer)
	case *stats.OutTrailer:
		text = "put the trailer " + applicationMetadata(event.Trailer)
	case *stats.InPayload:
		text = fmt.Sprintf("received %T of %d bytes", event.Payload, event.Length)
	case *stats.OutPayload:
		text = fmt.Sprintf("sent %T of %d bytes", event.Payload, event.Length)
	case *stats.End:
		text = fmt.Sprint("ended with ", status.Code(event.Error))
		defer view.end()
	default:
		return
	}
	view.mu.Lock()
	defer view.mu.Unlock()
	view.events = append(view.events, r.side+" "+text)
}

// applicationMetadata leaves out what gRPC itself adds, and what differs between runs.
func applicationMetadata(md metadata.MD) string {
	md = md.Copy()
	for key, values := range md {
		own := slices.Contains([]string{"content-type", "user-agent", ":authority", "stream-id"}, key)
		if own || len(values) == 0 || strings.HasPrefix(key, "grpc-") || strings.HasPrefix(key, "goplugin-") {
			delete(md, key)
		}
	}
	return briefMetadata(md)
}

func watchingStreams() goplugin.Option {
	return goplugin.WithMiddleware(goplugin.Middleware{
		StreamServer: serveStreamScript, ClientStats: &viewRecorder{side: "client"}, ServerStats: &viewRecorder{side: "server"},
	})
}

func init() {
	moreTraits["stream-scripts"] = func(*probe) []goplugin.ServeOption { return []goplugin.ServeOption{watchingStreams()} }
	moreOps["stream-view"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		view := viewOf("server", req.GetText())
		text := view.text(newStreamScript(req.GetNumber()))
		return &message{Text: brief2k(text), Number: view.onLane.Load()}, nil
	}
	moreOps["stream-back"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		transcript, onLane, err := playStream(ctx, goplugin.Host(ctx), newStreamScript(req.GetNumber()))
		return &message{Text: transcript, Inner: &message{Text: strconv.FormatBool(onLane)}}, err
	}
}

// brief2k keeps a transcript within the limit on a message.
func brief2k(text string) string {
	if len(text) <= 2000 {
		return text
	}
	return text[:1000] + "\n" + brief(text) + "\n" + text[len(text)-900:]
}

// serveStreamScript is the handler's part, in place of the method's own handler.
func serveStreamScript(impl any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	md, _ := metadata.FromIncomingContext(stream.Context())
	if md["stream-id"] == nil {
		return next(impl, stream)
	}
	seed, _ := strconv.ParseInt(md["stream-seed"][0], 10, 64)
	s, view := newStreamScript(seed), viewOf("server", md["stream-id"][0])
	if _, ok := grpc.ServerTransportStreamFromContext(stream.Context()).(interface{ SurvivesGoexit() }); ok {
		view.onLane.Store(1)
	}
	view.note("incoming: %s", applicationMetadata(md))
	view.note("SetHeader: %v", stream.SetHeader(s.header))
	if s.sendsHeader {
		view.note("SendHeader: %v", stream.SendHeader(nil))
		view.note("SetHeader again: %v", status.Code(stream.SetHeader(metadata.Pairs("late", "v"))))
	}
	stream.SetTrailer(s.trailer)
	receive := func() error {
		request := new(message)
		err := stream.RecvMsg(request)
		view.note("request: %s %v %t", briefMessage(request), status.Code(err), errors.Is(err, io.EOF))
		return err
	}
	for range s.requests {
		if !s.lockStep {
			must(receive())
		}
	}
	for i, size := range s.responses {
		if s.lockStep {
			must(receive())
		}
		if err := s.send(stream, i, size); err != nil {
			view.note("sending: %v", status.Code(err))
			return err
		}
	}
	if s.cancelled && !s.desc.ClientStreams {
		<-stream.Context().Done()
		return stream.Context().Err()
	}
	if !s.early && s.desc.ClientStreams {
		if err := receive(); s.cancelled {
			return err
		}
	}
	switch s.outcome {
	case fails:
		return s.failure
	case panics:
		panic("as the script says")
	case goexits:
		defer view.end() // gRPC's stats handler hears of no end.
		runtime.Goexit()
	}
	return nil
}

// playStream is the caller's part. It returns what both sides saw, and whether a lane took the stream.
func playStream(outer context.Context, peer goplugin.Peer, s streamScript) (transcript string, onLane bool, _ error) {
	id := rand.Text()
	view := viewOf("client", id)
	md := metadata.Join(s.outgoing, metadata.Pairs("stream-id", id, "stream-seed", strconv.FormatInt(s.seed, 10)))
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(outer, md))
	defer cancel()
	stream, err := peer.NewStream(ctx, &s.desc, s.method)
	if err != nil {
		return "", false, err
	}
	if s.sendsHeader {
		header, err := stream.Header()
		view.note("early header: %s %v", applicationMetadata(header), err)
	}
	receive := func() error {
		response := new(message)
		err := stream.RecvMsg(response)
		if err == nil {
			view.note("response: %s", briefMessage(response))
		}
		return err
	}
	for i, size := range s.requests {
		view.note("sending: %v", s.send(stream, i, size))
		if s.lockStep {
			must(receive())
		}
	}
	for s.early && err == nil {
		err = stream.SendMsg(&message{})
	}
	view.note("sending more: %v", err)
	if !s.cancelled {
		must(stream.CloseSend())
	}
	for i := 0; s.cancelled && i < len(s.responses); i++ {
		must(receive())
	}
	if s.cancelled {
		cancel()
	}
	for err = receive(); err == nil && s.desc.ServerStreams; {
		err = receive()
	}
	<-stream.Context().Done()
	header, _ := stream.Header()
	if s.oversized() || s.outcome == panics || s.cancelled {
		view.note("error: %T %v", err, status.Code(err))
	} else {
		view.note("%s", describeError(err, script{}, 0))
		view.note("header: %s, trailer: %s", applicationMetadata(header), applicationMetadata(stream.Trailer()))
	}
	served := new(message)
	err = peer.Invoke(outer, doMethod, &message{Op: "stream-view", Text: id, Number: s.seed}, served, grpc.WaitForReady(false))
	return brief2k(view.text(s)) + "\n" + served.GetText(), served.GetNumber() == 1, err
}

// TestStreamsLookAlike is [TestCarriersLookAlike] for streams in both directions, and for what stats handlers see.
func TestStreamsLookAlike(t *testing.T) {
	streams := *differentialCalls / 2
	transcripts := map[string][]string{}
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("stream-scripts", watchingStreams(), goplugin.WithMaxMessageSize(pluginLimit),
			goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
		var got []string
		var carried, carriedBack int
		for i := range streams {
			s := newStreamScript(*differentialSeed + int64(i))
			if r.onLane {
				r.ok(r.warm(r.ctx, plugin))
			}
			transcript, onLane, err := playStream(r.ctx, plugin, s)
			r.ok(err)
			back, err := overGRPC(r.ctx, plugin, &message{Op: "stream-back", Number: s.seed})
			r.ok(err)
			got = append(got, transcript, back.GetText())
			if onLane {
				carried++
			}
			if back.GetInner().GetText() == "true" {
				carriedBack++
			}
		}
		if r.onLane {
			equal(r, carried, streams)
			above(r, "the streams to the host that took a lane", carriedBack, streams/2)
		}
		r.do(client, &message{})
		transcripts[r.Name()] = got
	})
	want := transcripts[t.Name()+"/grpc"]
	for name, got := range transcripts {
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				t.Errorf("the stream with seed %d differs (to the host: %t):\n%s", *differentialSeed+int64(i/2), i%2 == 1, contrast(want[i], got[i], name))
			}
		}
	}
}
