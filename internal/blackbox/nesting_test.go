package blackbox_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	// A plugin in another language does not pass on what it does not know of.
	moreOps["callback-afresh"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		host, err := probev1plugin.DispenseProbe(goplugin.Host(ctx))
		if err != nil {
			return nil, err
		}
		return host.Do(context.Background(), req.GetInner())
	}
}

// switchboard is a host service that passes each request's inner message to the plugin that its text names.
type switchboard struct {
	probev1plugin.UnimplementedProbe
	clients sync.Map
	// before, if it is set, runs before each call is passed on.
	before func(to string)
}

func (s *switchboard) Do(ctx context.Context, req *message) (*message, error) {
	if s.before != nil {
		s.before(req.GetText())
	}
	client, _ := s.clients.Load(req.GetText())
	return client.(probev1plugin.Probe).Do(ctx, req.GetInner())
}

func (s *switchboard) launch(r *rig, name string, opts ...goplugin.LaunchOption) (probev1plugin.Probe, *goplugin.Plugin) {
	client, plugin := r.launch("long-grace", append(opts, serving(s), goplugin.WithName(name))...)
	s.clients.Store(name, client)
	return client, plugin
}

// through asks a plugin to have the host make a request of the named plugin.
func through(name string, req *message) *message { return callback(&message{Text: name, Inner: req}) }

// thereAndBack goes from A to the host, to B, to the host and to A, which says which process it is.
func thereAndBack() *message { return through("b", through("a", &message{Op: "pid"})) }

func TestLimitFollowsAChainOfPlugins(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		board, one := new(switchboard), goplugin.WithMaxConcurrentCalls(1)
		a, plugin := board.launch(r, "a", one)
		b, _ := board.launch(r, "b", one)
		board.launch(r, "c", one)
		afresh := &message{Op: "callback-afresh", Inner: &message{Text: "a", Inner: &message{Op: "pid"}}}
		for _, req := range []*message{thereAndBack(), through("c", thereAndBack()), through("b", through("a", thereAndBack())), through("b", afresh)} {
			equal(r, int(r.do(a, req).GetNumber()), plugin.PID())
		}
		equal(r, r.do(a, through("b", &message{Op: "metadata", Text: "goplugin-chain"})).GetText(), "")

		// A call from B that A is not waiting for still queues.
		inFlight := r.block(r.ctx, a.Do)
		ctx, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
		defer cancel()
		r.is(errOf(b.Do(ctx, through("a", &message{}))), context.DeadlineExceeded)
		r.openGate(plugin.PID())
		r.ok(inFlight())
	})
}

func TestLimitsOfTwoPluginsCannotBlockEachOther(t *testing.T) {
	r := newRig(t)
	var bothHoldTheirPlace sync.WaitGroup
	bothHoldTheirPlace.Add(2)
	board := &switchboard{before: func(string) {
		bothHoldTheirPlace.Done()
		bothHoldTheirPlace.Wait()
	}}
	a, _ := board.launch(r, "a", goplugin.WithMaxConcurrentCalls(1))
	b, _ := board.launch(r, "b", goplugin.WithMaxConcurrentCalls(1))
	first := r.background(func() error { return errOf(a.Do(r.ctx, through("b", &message{}))) })
	r.ok(errors.Join(errOf(b.Do(r.ctx, through("a", &message{}))), first()))
}

// drain is a way to make a process finish its calls and take no more, and the plugin's state meanwhile.
type drain struct {
	begin func(*rig, *goplugin.Plugin)
	state goplugin.State
}

// drains has the ways that every system has. A system that has signals adds SIGTERM.
var drains = map[string]drain{
	"close": {func(_ *rig, p *goplugin.Plugin) { go p.Close() }, goplugin.StateClosing},
	"reload": {func(r *rig, p *goplugin.Plugin) {
		ctx, cancel := context.WithCancel(r.ctx)
		old, reloaded := p.PID(), r.background(func() error { return p.Reload(ctx, self()) })
		r.eventually("the process is replaced", func() error {
			if p.PID() == old {
				return errors.New("it is not")
			}
			return nil
		})
		cancel()
		r.ok(reloaded())
	}, goplugin.StateReady},
}

func TestChainReachesAProcessThatIsDraining(t *testing.T) {
	for name, test := range drains {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			board := new(switchboard)
			a, plugin := board.launch(r, "a", goplugin.WithGracePeriod(patience))
			board.launch(r, "b")
			old := plugin.PID()
			var resp *message
			inFlight := r.background(func() (err error) {
				resp, err = a.Do(r.ctx, &message{Op: "after-gate", Inner: thereAndBack()})
				return err
			})
			r.logs.await(r, "blocked")
			test.begin(r, plugin)
			r.awaitState(plugin, test.state)
			r.openGate(old)
			r.ok(inFlight())
			equal(r, int(resp.GetNumber()), old)
		})
	}
}

func TestChainReachesAProcessThatIsStarting(t *testing.T) {
	r := newRig(t)
	board, answeredBy := new(switchboard), make(chan int, 1)
	b, _ := board.launch(r, "b")
	a, plugin := board.launch(r, "a", quickRestart(1), goplugin.WithStartHook(func(ctx context.Context, _ goplugin.Peer) error {
		if _, launched := board.clients.Load("a"); !launched {
			return nil
		}
		resp, err := b.Do(ctx, through("a", &message{Op: "pid"}))
		answeredBy <- int(resp.GetNumber())
		return err
	}))
	_ = as[*goplugin.CrashError](r, errOf(a.Do(r.ctx, &message{Op: "exit"})))
	equal(r, receive(r, answeredBy), int(r.do(a, &message{Op: "pid"}).GetNumber()))
	r.ok(plugin.Reload(r.ctx, self()))
	equal(r, receive(r, answeredBy), plugin.PID())
}
