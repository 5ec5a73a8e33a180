package conn

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

func (p *Peer) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	first, readsAtOnce := findServerStream(opts)
	cargo := p.endpoint.load(first.Request)
	defer cargo.deliver()
	stopWaiting := p.endpoint.waitOnBehalfOf(ctx)
	place := &place{ctx: ctx, limit: p.limitFor(ctx)}
	tally := p.endpoint.beginCall(true)
	release := func(err error, crashed bool) {
		stopWaiting()
		place.finish()
		tally.crashed = crashed
		tally.end(ctx, err)
	}
	for {
		l, err := p.enter(ctx, place)
		if err != nil {
			release(err, false)
			return nil, p.unsent(method, err)
		}
		s := &clientStream{peer: p, link: l, ctx: ctx, method: method, tally: &tally}
		if err = s.open(desc, opts, release); err == nil {
			cargo.to = l
			return place.hold(s, desc, readsAtOnce), nil
		}
		place.give()
		// A stream that did not open never ran, whatever became of the process.
		outcome, err := l.explain(ctx, method, err)
		if outcome != answered {
			if err = p.path.gone(err); p.route.AwaitSuccessor(ctx, l) {
				continue
			}
		}
		release(err, outcome != answered && l.crashed())
		return nil, err
	}
}

// clientStream is a stream whose errors are explained.
type clientStream struct {
	grpc.ClientStream
	peer   *Peer
	link   *Link
	ctx    context.Context
	method string
	tally  *tally
	// finish gives up all that the stream holds. It takes gRPC's error, and may be called again.
	finish func(error)
}

// open starts the stream. If that fails, open takes the call out of the link's count. Otherwise the stream's end does so, and calls release.
func (s *clientStream) open(desc *grpc.StreamDesc, opts []grpc.CallOption, release func(err error, crashed bool)) (err error) {
	ctx, conn, unmark := s.peer.prepare(s.ctx, s.link)
	s.tally.move(1)
	leave := sync.OnceFunc(func() {
		unmark()
		s.tally.move(-1)
		s.link.calls.Leave()
	})
	// gRPC also reports the finish of a stream that did not open, which must keep its place for another try.
	var mu sync.Mutex
	var opened, finished bool
	var result error
	note := func(step *bool, err error) {
		mu.Lock()
		defer mu.Unlock()
		if *step {
			return
		}
		if *step, result = true, cmp.Or(result, err); opened && finished {
			release(result, s.endedByCrash(result))
		}
	}
	s.finish = func(err error) {
		leave()
		note(&finished, err)
	}
	s.ClientStream, err = conn.NewStream(ctx, desc, s.method, append(slices.Clip(opts), grpc.OnFinish(s.finish))...)
	if err != nil {
		leave()
		return err
	}
	note(&opened, nil)
	return nil
}

func (s *clientStream) SendMsg(m any) error {
	s.link.carry(m)
	return s.explain(s.ClientStream.SendMsg(m))
}

func (s *clientStream) RecvMsg(m any) error {
	if e := s.peer.endpoint; e.config.TracksIdleness {
		// The stream can finish within RecvMsg, before the handles in its last message count as uses.
		e.activity.begin(false)
		defer e.activity.end(nil)
	}
	err := s.ClientStream.RecvMsg(m)
	if err == nil {
		s.link.receive(m)
	}
	return s.explain(err)
}

func (s *clientStream) explain(err error) error {
	if err == nil || fault.IsEOF(err) {
		return err
	}
	s.finish(err)
	outcome, err := s.link.explain(s.ctx, s.method, err)
	if outcome == answered {
		return err
	}
	s.peer.route.AwaitSuccessor(s.ctx, s.link)
	return s.peer.path.gone(err)
}

// endedByCrash cannot wait for the process's exit, as [Link.explain] does, because gRPC may be the caller.
func (s *clientStream) endedByCrash(err error) bool {
	return s.ctx.Err() == nil && s.link.cutOff(status.Code(err)) && s.link.crashed()
}
