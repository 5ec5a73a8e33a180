//go:build unix

package behaviour_test

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// floodChunks of floodChunk bytes are far more than any carrier may hold unread.
const (
	floodChunk  = 256 << 10
	floodChunks = 256
)

// testFlow checks that a sender may run a little ahead of its receiver, and no further.
func (s subject) testFlow(t *testing.T) {
	p := s.launch(t)
	t.Run("a_thousand_requests_before_the_first_read", func(t *testing.T) {
		word := noise(1000)
		conversation := goplugin.Converse(bounded(t), p.actor.BidiStream)
		for range 1000 {
			must(t, conversation.Send(script.Of(script.Echo(word))))
		}
		conversation.CloseSend()
		for range 1000 {
			result, err := conversation.Recv()
			must(t, err)
			equal(t, "answer", string(result.GetData()), word)
		}
		_, err := conversation.Recv()
		wantIs(t, err, io.EOF)
		must(t, conversation.Close())
	})
	t.Run("the_plugin_waits_for_a_host_that_does_not_read", func(t *testing.T) {
		prefix := t.Name() + " sent"
		flood := new(pb.Script)
		for range floodChunks {
			flood.Steps = append(flood.Steps, script.Repeat(1, floodChunk), script.Info(prefix))
		}
		received := 0
		must(t, p.actor.ServerStream(bounded(t), flood, func(*pb.Result) error {
			if received == 0 {
				p.wantStall(t, func() int { return len(p.log.messages(prefix)) })
			}
			received++
			return nil
		}))
		equal(t, "results", received, floodChunks)
	})
	t.Run("the_host_waits_for_a_plugin_that_does_not_read", func(t *testing.T) {
		for _, ending := range []codes.Code{codes.Aborted, codes.Canceled} {
			ctx, cancel := context.WithCancel(bounded(t))
			cue, farewell := p.stage.cue(t), t.Name()+ending.String()
			first := script.WithFarewell(farewell, cue.step, script.Fail(codes.Aborted, "enough"))
			call, sent := p.startUpload(ctx, first)
			await(t, "the handler", cue.arrived)
			p.wantStall(t, func() int { return int(sent.Load()) })
			if ending == codes.Aborted {
				cue.release()
			} else {
				cancel()
			}
			wantCode(t, await(t, "the call", call), ending)
			p.log.await(t, farewell)
			cancel()
		}
	})
	t.Run("the_host_fails_while_the_plugin_still_sends", func(t *testing.T) {
		requests := []*pb.Script{script.Of(script.Fail(codes.Aborted, "enough"))}
		for range floodChunks / 8 {
			requests = append(requests, script.Of(script.Echo(strings.Repeat("x", floodChunk))))
		}
		for _, method := range []pb.CallBack_Method{script.ClientStream, script.BidiStream} {
			wantCode(t, p.do(t, script.CallBack(method, requests...)).err, codes.Aborted)
			p.do(t, script.CallBack(method, script.Of(script.Echo("next")))).want(t, "next")
		}
	})
	t.Run("a_clean_close", func(t *testing.T) { must(t, p.Close()) })
}

// startUpload sends a script, and then large requests without end. It counts those requests.
func (p *session) startUpload(ctx context.Context, first *pb.Script) (ended <-chan error, sent *atomic.Int64) {
	sent = new(atomic.Int64)
	large := script.Of(script.Echo(strings.Repeat("x", floodChunk)))
	return background(func() error {
		_, err := p.actor.ClientStream(ctx, func() (*pb.Script, error) {
			if sent.Add(1) == 1 {
				return first, nil
			}
			return large, nil
		})
		return err
	}), sent
}

// wantStall checks that a sender stops long before it has sent a whole flood. The sender counts as
// stopped when the plugin has answered many other calls meanwhile.
func (p *session) wantStall(t *testing.T, sent func() int) {
	t.Helper()
	for last := -1; last != sent() && last < floodChunks; {
		last = sent()
		for range 30 {
			p.wantServing(t)
		}
	}
	if sent() > floodChunks*3/4 {
		t.Errorf("the sender ran %d MiB ahead of a receiver that read nothing", sent()*floodChunk>>20)
	}
}
