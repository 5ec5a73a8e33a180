//go:build unix

package blackbox_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin"
)

// The limits on a message in the differential test. The host's is one of these, and the plugin's is the middle one.
const (
	lowLimit    = 6 << 10
	pluginLimit = 12 << 10
	highLimit   = 24 << 10
)

// A script is all that the two sides do in one call. Only its seed is sent, and each side derives the script from that.
type script struct {
	seed int64

	// What the caller does.
	method        string
	shared        bool
	outgoing      metadata.MD
	oddOutgoing   bool
	requestSize   int
	request       messageFlaw
	option        grpc.CallOption
	hasDeadline   bool
	readsMetadata bool
	ending        ending

	// What the handler does.
	steps     []step
	replySize int
	reply     messageFlaw
	outcome   handlerOutcome
	failure   error
	// resets means that the metadata makes gRPC reset the stream, at a moment that the handler cannot predict.
	resets bool
}

type (
	messageFlaw    string
	ending         string
	handlerOutcome string
)

const (
	unencodable messageFlaw = "unencodable"
	undecodable messageFlaw = "undecodable"

	// With any of these endings but the first, the handler blocks after its steps.
	cancelledBefore ending = "cancelled before the call"
	cancelled       ending = "cancelled"
	timedOut        ending = "timed out"
	killed          ending = "killed"

	replies        handlerOutcome = "replies"
	fails          handlerOutcome = "fails"
	panics         handlerOutcome = "panics"
	goexits        handlerOutcome = "calls Goexit"
	returnsNil     handlerOutcome = "returns nil"
	interceptorNil handlerOutcome = "its interceptor returns nil, nil"
)

type step struct {
	action string
	md     metadata.MD
}

var stepActions = map[string]func(context.Context, metadata.MD) error{
	"SetHeader": grpc.SetHeader, "SendHeader": grpc.SendHeader, "SetTrailer": grpc.SetTrailer,
}

const (
	doMethod   = "/probe.v1.Probe/Do"
	downMethod = "/probe.v1.Probe/Down"
	detailsKey = "grpc-status-details-bin"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// newScript returns a random script.
func newScript(seed int64) script {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	s := script{
		seed: seed, method: doMethod, shared: oneIn(6), outgoing: plainMetadata(random), hasDeadline: oneIn(2),
		outcome: pick(random, replies, replies, replies, replies, fails, fails, fails, fails, panics, goexits, returnsNil, interceptorNil),
		failure: randomFailure(random), readsMetadata: oneIn(8),
	}
	for range random.IntN(4) {
		action := pick(random, "SetHeader", "SendHeader", "SetTrailer")
		s.steps = append(s.steps, step{action, responseMetadata(random)})
	}
	if oneIn(8) {
		s.ending = pick(random, cancelledBefore, cancelled, cancelled, timedOut, timedOut, killed)
		return s
	}
	size := func() int { return pick(random, 4096, lowLimit, pluginLimit, highLimit) + random.IntN(3) - 1 }
	if oneIn(5) {
		s.requestSize = size()
	}
	if oneIn(4) {
		s.replySize = size()
	}
	if oneIn(20) {
		s.request = pick(random, unencodable, undecodable)
	}
	if oneIn(12) {
		s.reply = pick(random, unencodable, undecodable)
	}
	if oneIn(12) {
		s.method = pick(random, downMethod, "/probe.v1.Probe/None", "/none/None", "malformed", "")
		s.shared = s.shared && strings.Contains(s.method, "/") // No client of a shared service has such a path.
		s.steps, s.requestSize, s.request = nil, 0, ""         // The plugin's answer would race with the host's refusal of a request.
	}
	if oneIn(15) {
		s.option = pick(random, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(highLimit), grpc.Peer(new(peer.Peer)), grpc.CallContentSubtype("proto"))
	}
	if s.oddOutgoing = oneIn(10); s.oddOutgoing {
		s.outgoing = metadata.Join(s.outgoing, pick(random, invalidMetadata(random), metadata.MD{"user-agent": {"mine"}, "grpc-timeout": {"1n"}},
			metadata.MD{"host": {"h"}}, metadata.MD{"grpc-other": {"v"}}, metadata.MD{":path": {"/a/b"}}, metadata.MD{"large": {strings.Repeat("0", 65<<10)}}))
	}
	// There is one flaw at most, since gRPC reports whichever it comes to first in a map.
	if s.resets = len(s.steps) > 0 && oneIn(6); s.resets {
		s.steps[random.IntN(len(s.steps))].md = pick(random, invalidMetadata(random), metadata.MD{"Upper": {"v"}})
		s.replySize = 0
	}
	return s
}

// failsInCarrier reports whether the carrier, and not the handler, may be the author of the error.
func (s script) failsInCarrier() bool {
	return s.resets || s.request != "" || s.reply != "" || s.requestSize > 0 || s.replySize > 0
}

// callOptions returns the caller's options, and a function that describes the metadata they got.
func (s script) callOptions() (opts []grpc.CallOption, describe func(error) string) {
	var header, trailer metadata.MD
	if s.readsMetadata {
		opts = append(opts, grpc.Header(&header), grpc.Trailer(&trailer))
	}
	if s.option != nil {
		opts = append(opts, s.option)
	}
	return opts, func(err error) string {
		if s.ending != "" || s.failsInCarrier() {
			return "" // How much has arrived by the end of such a call is a matter of chance.
		}
		return fmt.Sprintf("header: %s\ntrailer: %s", briefMetadata(header), briefMetadata(withoutStack(err, trailer)))
	}
}

func plainMetadata(random *rand.Rand) metadata.MD {
	md := metadata.MD{}
	for range random.IntN(3) {
		md = metadata.Join(md, pick(random,
			metadata.MD{"key": {"a", "b"}}, metadata.MD{"key": {" padded "}}, metadata.MD{"empty": {""}}, metadata.MD{"none": {}},
			metadata.MD{"raw-bin": {"\x00\xff", ""}}, metadata.MD{"a.b_c-9": {"%41,~"}}, metadata.MD{"long": {strings.Repeat("0", 5000)}}))
	}
	return md
}

func invalidMetadata(random *rand.Rand) metadata.MD {
	return pick(random, metadata.MD{"bad key": {"v"}}, metadata.MD{"": {"v"}}, metadata.MD{"k\xff": {"v"}}, metadata.MD{"key": {"two\nlines"}}, metadata.MD{"key": {"\x7f"}})
}

// responseMetadata includes what gRPC drops or interprets, and what it allows only in a response.
func responseMetadata(random *rand.Rand) metadata.MD {
	return metadata.Join(plainMetadata(random), pick(random, nil, nil, nil,
		metadata.MD{"content-type": {"text/plain"}, "grpc-status": {"3"}, "te": {"\n"}, ":authority": {"a"}, "user-agent": {"u"}},
		metadata.MD{"odd!key": {"é\t\xff"}, "grpc-other": {"v"}, "connection": {"close"}, "bad key": {}}))
}

func randomFailure(random *rand.Rand) error {
	text := pick(random, "", "plain", "100%", "%41 %zz", "é\n\x00", "\xff", " padded ", strings.Repeat("é", 5000))
	if random.IntN(100) == 0 {
		text = strings.Repeat("Z", 1<<20+random.IntN(2)) // The length at which an error's text is clipped.
	}
	if random.IntN(3) == 0 {
		return fmt.Errorf("%s%w", text, pick(random, errors.New(""), errNotFound, io.EOF, context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported))
	}
	st := status.New(pick(random, codes.Code(1+random.IntN(16)), codes.Code(1+random.IntN(16)), codes.NotFound, pick[codes.Code](random, 17, 1<<31-1, 1<<31)), text).Proto()
	for range random.IntN(3) {
		st.Details = append(st.Details, &anypb.Any{TypeUrl: pick(random, "example/A", "example/B", "example/C", "\xff"), Value: make([]byte, pick(random, 0, 3, 20<<10))})
	}
	return status.ErrorProto(st)
}

// shape gives a message a flaw, and pads the message to an exact encoded size unless size is 0.
func shape(m *message, size int, flaw messageFlaw) *message {
	switch flaw {
	case unencodable:
		m.Text = "\xff"
	case undecodable:
		m.ProtoReflect().SetUnknown([]byte{0xff})
	}
	if size > 0 {
		m.Data = make([]byte, size)
		m.Data = m.Data[:2*size-proto.Size(m)]
	}
	return m
}

// brief quotes text, and replaces a long text by its length and hash.
func brief(text string) string {
	if len(text) > 200 {
		return fmt.Sprintf("%q...(%d bytes, %.4x)", text[:40], len(text), sha256.Sum256([]byte(text)))
	}
	return fmt.Sprintf("%q", text)
}

func briefMetadata(md metadata.MD) string {
	if md == nil {
		return "nil"
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(md)) {
		fmt.Fprintf(&text, " %q:", key)
		for _, value := range md[key] {
			text.WriteString(brief(value))
		}
	}
	return "{" + text.String() + " }"
}

// witness is what one run of a script's handler has seen.
type witness struct {
	ctx               context.Context
	seen              strings.Builder
	blocked, returned chan struct{}
}

// attemptRecord is what the plugin knows about one attempt at a call.
type attemptRecord struct {
	runs chan *witness
	// over ends when the host has said that its call has returned.
	over context.Context
	end  context.CancelFunc
}

// attemptRecords holds an *attemptRecord for each attempt, by the text of the request's inner message.
var attemptRecords sync.Map

func attemptOf(req *message) *attemptRecord {
	record := &attemptRecord{runs: make(chan *witness, 2)}
	record.over, record.end = context.WithCancel(context.Background())
	found, _ := attemptRecords.LoadOrStore(req.GetInner().GetText(), record)
	return found.(*attemptRecord)
}

func interceptScript(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	reply, err := next(ctx, req)
	if m, _ := req.(*message); m.GetOp() == "script" && newScript(m.GetNumber()).outcome == interceptorNil {
		return nil, nil
	}
	return reply, err
}

func init() {
	moreTraits["scripted"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.WithMaxMessageSize(pluginLimit), goplugin.WithMiddleware(goplugin.Middleware{UnaryServer: interceptScript})}
	}
	moreOps["script"] = func(_ *probe, ctx context.Context, req *message) (*message, error) { return playScript(ctx, req) }
	moreOps["await-script"] = func(_ *probe, ctx context.Context, req *message) (*message, error) { return awaitScript(ctx, req) }
	moreOps["witness"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		return &message{Text: reportWitness(req)}, nil
	}
	moreOps["census"] = func(*probe, context.Context, *message) (*message, error) {
		return &message{Number: int64(countDescriptors()), Inner: &message{Number: int64(runtime.NumGoroutine())}}, nil
	}
}

func playScript(ctx context.Context, req *message) (*message, error) {
	s, w := newScript(req.GetNumber()), &witness{ctx: ctx, blocked: make(chan struct{}), returned: make(chan struct{})}
	defer close(w.returned)
	attemptOf(req).runs <- w
	md, _ := metadata.FromIncomingContext(ctx)
	method, _ := grpc.Method(ctx)
	caller, _ := peer.FromContext(ctx)
	deadline, hasDeadline := ctx.Deadline()
	fmt.Fprintf(&w.seen, "request: %d bytes to %s\nincoming: %s\n", len(req.GetData()), method, briefMetadata(md))
	fmt.Fprintf(&w.seen, "peer: %s %s %s, %d certificates\n", caller.Addr.Network(), caller.LocalAddr.Network(), caller.AuthInfo.AuthType(),
		len(caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates))
	fmt.Fprintf(&w.seen, "context: %v, deadline %t, in about a day %t\n", ctx.Err(), hasDeadline, time.Until(deadline).Round(time.Hour) == 24*time.Hour)
	reset := false
	for _, step := range s.steps {
		if err := stepActions[step.action](ctx, step.md); !reset {
			fmt.Fprintf(&w.seen, "%s: %v\n", step.action, status.Code(err))
		}
		reset = reset || s.resets && step.action == "SendHeader"
	}
	if s.ending != "" {
		close(w.blocked)
		// On gRPC, a result would race with the deadline, so the handler waits until the caller has returned.
		<-attemptOf(req).over.Done()
		return nil, ctx.Err()
	}
	switch s.outcome {
	case fails:
		return nil, s.failure
	case panics:
		panic(s.failure)
	case goexits:
		runtime.Goexit()
	case returnsNil:
		return nil, nil
	}
	return shape(&message{Number: s.seed}, s.replySize, s.reply), nil
}

// awaitScript returns once a script's handler has blocked.
func awaitScript(ctx context.Context, req *message) (*message, error) {
	select {
	case w := <-attemptOf(req).runs:
		attemptOf(req).runs <- w
		<-w.blocked
		return &message{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// reportWitness says what a script's handler saw, once the handler has returned and its context has ended.
func reportWitness(req *message) string {
	attemptOf(req).end()
	runs := attemptOf(req).runs
	if len(runs) != 1 {
		return fmt.Sprintf("the handler ran %d times", len(runs))
	}
	w := <-runs
	<-w.ctx.Done()
	<-w.returned
	// At a deadline, the caller's cancellation races with the handler's own timer.
	if ending(req.GetText()) != timedOut {
		fmt.Fprintf(&w.seen, "context afterwards: %v\n", w.ctx.Err())
	}
	if req.GetNumber() > 0 {
		for _, action := range slices.Sorted(maps.Keys(stepActions)) {
			fmt.Fprintf(&w.seen, "%s fails afterwards: %t\n", action, stepActions[action](w.ctx, metadata.Pairs("late", "v")) != nil)
		}
	}
	return w.seen.String()
}
