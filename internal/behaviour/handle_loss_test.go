//go:build unix

package behaviour_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// testHandleLoss tests which values are closed when a handle cannot reach the host's code.
func (p *session) testHandleLoss(t *testing.T) {
	fail := script.Fail(codes.Aborted, "no")
	t.Run("its_handler_panics", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		wantCode(t, p.do(t, script.ShareReader("lost"), script.Explode("bang")).err, codes.Internal)
		wantClosed(1)
	})
	t.Run("lent_before_a_failure_it_stays_open", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		wantCode(t, p.do(t, script.LendAndShareReader("lent"), fail).err, codes.Aborted)
		wantClosed(0)
	})
	t.Run("given_before_a_failure_it_lasts", func(t *testing.T) {
		got := p.call(bounded(t), script.ServerStream, script.Of(script.ShareReader("given"), fail))
		wantCode(t, got.err, codes.Aborted)
		p.wantText(t, got.results[0].GetReader(), "given")
	})
	t.Run("in_no_response_of_a_success_it_stays_open", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		// What the plugin's own service shares belongs to the handler that has called it.
		inner := script.CallHandle(p.pluginActor(t), script.Unary, script.Of(script.ShareReader("kept"), fail))
		must(t, p.do(t, script.Recover(inner)).err)
		wantClosed(0)
	})
	t.Run("in_a_field_that_the_host_lacks", func(t *testing.T) {
		wantClosed := p.expectCloses(t)
		once, twice := p.do(t, script.ShareReader("once")).only(t), p.do(t, script.ShareReader("twice")).only(t)
		p.do(t, script.Mirror(twice)).only(t)
		const unknown = 1 << 40
		notice := &wire.AbandonedCall{Unseen: []uint64{unknown, twice.GetReader().GetId(), once.GetReader().GetId()}}
		must(t, p.Invoke(bounded(t), wire.MethodAbandon, notice, new(emptypb.Empty)))
		wantClosed(1)
		p.wantText(t, twice.GetReader(), "twice")
	})
}
