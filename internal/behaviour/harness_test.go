//go:build unix

package behaviour_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// patience bounds each wait. Only a failing test uses it up.
const patience = time.Minute

// session is a plugin and the host's side of it.
type session struct {
	*goplugin.Plugin
	actor behaviourv1plugin.Actor
	// log has the plugin's records, and those of the host's own Actor.
	log     *recorder
	stage   *stage
	carrier carrier
	traffic
}

// tryLaunch returns a session even if the launch fails, so that its log can be read.
func (s subject) tryLaunch(t *testing.T, opts ...goplugin.LaunchOption) (*session, error) {
	t.Helper()
	p := &session{log: newRecorder(), stage: new(stage), carrier: s.carrier}
	logger := slog.New(p.log)
	hostActor := behaviour.Actor{Peer: goplugin.Caller, Logger: func() *slog.Logger { return logger }}
	var err error
	p.actor, p.Plugin, err = behaviourv1plugin.LaunchActor(t.Context(), s.path,
		goplugin.WithLogger(logger), behaviour.Sentinels, goplugin.WithGracePeriod(patience),
		goplugin.WithInfo("suite", "4.5.6"), goplugin.WithFeatures("patience"),
		goplugin.WithHostServices(behaviourv1plugin.BindActor(hostActor), behaviourv1plugin.BindStage(p.stage)),
		p.options(s.carrier), goplugin.WithLaunchOptions(opts...))
	t.Cleanup(func() {
		if err == nil {
			_ = p.Close() // Some tests crash the plugin. Those about stopping check the error themselves.
		}
		if t.Failed() {
			t.Logf("the log:\n%s", p.log)
		}
	})
	return p, err
}

func (s subject) launch(t *testing.T, opts ...goplugin.LaunchOption) *session {
	t.Helper()
	p, err := s.tryLaunch(t, opts...)
	must(t, err)
	p.warm()
	t.Cleanup(func() { p.wantCarrier(t) })
	return p
}

func withSetup(t *testing.T, setup *pb.Setup) goplugin.LaunchOption {
	t.Helper()
	return goplugin.WithEnv(setupEntry(t, setup))
}

func setupEntry(t *testing.T, setup *pb.Setup) string {
	t.Helper()
	entry, err := behaviour.SetupEntry(setup)
	must(t, err)
	return entry
}

// bounded returns a context that ends if a test hangs. It has no deadline, which a handler would see.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(patience, cancel)
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

// outcome is how a call ended, with the results that came before any error.
type outcome struct {
	results []*pb.Result
	err     error
}

func (p *session) call(ctx context.Context, method pb.CallBack_Method, scripts ...*pb.Script) (o outcome) {
	p.inFlight.Add(1)
	defer p.warm()
	defer p.inFlight.Add(-1)
	o.err = behaviour.Call(ctx, p.actor, method, scripts, func(result *pb.Result) error {
		o.results = append(o.results, result)
		return nil
	})
	return o
}

// start makes a call in the background.
func (p *session) start(ctx context.Context, method pb.CallBack_Method, scripts ...*pb.Script) <-chan outcome {
	return background(func() outcome { return p.call(ctx, method, scripts...) })
}

// do runs steps in one unary call.
func (p *session) do(t *testing.T, steps ...*pb.Step) outcome {
	return p.call(bounded(t), script.Unary, script.Of(steps...))
}

func (p *session) wantServing(t *testing.T) {
	t.Helper()
	p.do(t, script.Echo("still here")).want(t, "still here")
}

func eachKind(t *testing.T, name string, test func(t *testing.T, method pb.CallBack_Method)) {
	t.Helper()
	for _, method := range script.Kinds {
		t.Run(name+"/"+strings.ToLower(strings.TrimPrefix(method.String(), "METHOD_")), func(t *testing.T) { test(t, method) })
	}
}

func streamsResults(method pb.CallBack_Method) bool {
	return method == script.ServerStream || method == script.BidiStream
}

// stage holds scripts at their cues.
type stage struct{ cues sync.Map }

// cue is a place where scripts wait for the test.
type cue struct {
	name string
	step *pb.Step
	// arrived and abandoned get a value for each call that reaches the cue, and each that is cancelled there.
	arrived, abandoned chan struct{}
	released           chan struct{}
	release            func()
}

// crowd is the most calls that a test holds at one cue.
const crowd = 64

func (s *stage) cue(t *testing.T) *cue {
	c := &cue{arrived: make(chan struct{}, crowd), abandoned: make(chan struct{}, crowd), released: make(chan struct{})}
	c.name = fmt.Sprintf("%p", c)
	c.step = script.Meet(c.name)
	c.release = sync.OnceFunc(func() { close(c.released) })
	s.cues.Store(c.name, c)
	t.Cleanup(c.release)
	return c
}

func (s *stage) Meet(ctx context.Context, name *wrapperspb.StringValue) (*emptypb.Empty, error) {
	found, _ := s.cues.Load(name.GetValue())
	c, ok := found.(*cue)
	if !ok {
		return nil, fmt.Errorf("there is no cue %q", name.GetValue())
	}
	c.arrived <- struct{}{}
	select {
	case <-c.released:
		return new(emptypb.Empty), nil
	case <-ctx.Done():
		c.abandoned <- struct{}{}
		return nil, ctx.Err()
	}
}
