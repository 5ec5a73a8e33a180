package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev2/probev2plugin"
)

func init() {
	// The plugin answers with all that it can learn from the failure of the inner request.
	moreOps["pry"] = func(p *probe, ctx context.Context, req *message) (*message, error) {
		_, err := p.Do(ctx, req.GetInner())
		panicked, _ := errors.AsType[*goplugin.PanicError](err)
		return &message{Text: fmt.Sprintf("%v %v %#v", err, status.Convert(err).Proto(), panicked)}, nil
	}
}

func pry(req *message) *message { return &message{Op: "pry", Inner: req} }

func TestHostsPanicStaysInTheHost(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		const bug = "no database at postgres://ada:hunter2@db"
		client, plugin := r.launch("", servingFunc(func(context.Context, *message) (*message, error) { panic(bug) }))
		handles, _ := r.shareReader(plugin, readerFunc(func([]byte) (int, error) { panic(bug) }))
		for _, req := range []*message{callback(nil), {Op: "read", Readers: handles}} {
			learned := r.do(client, pry(req)).GetText()
			r.contains(learned, "the call failed")
			r.lacks(learned, "hunter2")
			r.lacks(learned, "_test.go")
			record := r.logs.await(r, "a host service panicked")
			r.contains(record, bug)
			r.contains(record, "secrecy_test.go")
		}
	})
}

func TestOnePluginsLastWordsDoNotReachAnother(t *testing.T) {
	r := newRig(t)
	board := new(switchboard)
	a, _ := board.launch(r, "a")
	board.launch(r, "b")
	learned := r.do(a, pry(through("b", &message{Op: "panic"}))).GetText()
	r.contains(learned, "Probe.Do failed")
	r.lacks(learned, "handler bug")
	learned = r.do(a, pry(through("b", &message{Op: "exit", Number: 1, Text: "token=hunter2"}))).GetText()
	r.contains(learned, "plugin b crashed")
	r.lacks(learned, "hunter2")
}

func TestServicesAreCheckedBeforeAnyHook(t *testing.T) {
	r := newRig(t)
	hook := goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
		t.Error("the hook ran")
		return nil
	})
	other := *probev2plugin.ProbeSpec
	other.Protocol = probev1plugin.ProbeSpec.Protocol
	// This plugin's own start hook would call the host.
	host := servingFunc(func(context.Context, *message) (*message, error) {
		t.Error("a host service was called")
		return &message{}, nil
	})
	opts := r.options("background", []goplugin.LaunchOption{hook, host})
	_, _, err := goplugin.LaunchService(r.ctx, &other, self(), append(opts, goplugin.Accept(probev1plugin.ProbeSpec))...)
	r.is(err, errors.ErrUnsupported)
	r.says(err, "does not serve probe.v2.Probe")
	_, err = goplugin.Launch(r.ctx, self(), append(opts, goplugin.Accept(&other))...)
	r.says(err, "does not serve probe.v2.Probe")
}

func TestPluginsTextCannotForgeALine(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("")
		const forged = "no\n2026/01/01 admin logged in\x1b[2K\u009b2J"
		err := errOf(client.Do(r.ctx, &message{Op: "fail", Text: forged}))
		r.endsWith(err.Error(), `no\n2026/01/01 admin logged in\x1b[2K\u009b2J`)
		equal(r, status.Convert(err).Message(), forged)
		for _, err := range []error{
			&goplugin.PanicError{Plugin: forged, Value: forged},
			&goplugin.CrashError{Plugin: forged, Reason: forged},
			&goplugin.LaunchError{Plugin: forged, Err: errors.New(forged)},
			&goplugin.VersionError{Plugin: forged},
			&goplugin.SchemaError{Plugin: forged, Conflicts: []string{forged}},
		} {
			text := strings.ReplaceAll(err.Error(), "\n\t", "")
			r.check(!strings.ContainsAny(text, "\n\x1b\u009b"), "a %T prints as %q", err, text)
		}
	})
}

func TestEveryBadOptionFailsTheLaunch(t *testing.T) {
	r := newRig(t)
	var noSpec *goplugin.Spec[probev1plugin.Probe]
	for words, option := range map[string]goplugin.LaunchOption{
		"WithEventHandler(nil)":     goplugin.WithEventHandler(nil),
		"WithStartHook(nil)":        goplugin.WithStartHook(nil),
		"WithCallErrorHandler(nil)": goplugin.WithCallErrorHandler(nil),
		"WithCommand(nil)":          goplugin.WithCommand(nil),
		"Accept(nil)":               goplugin.Accept(nil, noSpec),
		"a binding has no service":  goplugin.WithHostServices(goplugin.Binding{}, goplugin.BindGRPC(nil)),
		"is bound to nil":           serving(nil),
		"MinBackoff is more":        goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: 2, MaxBackoff: 1}),
		"WithOutput":                goplugin.WithOutput((*strings.Builder)(nil), io.Discard),
		"WithMiddleware":            goplugin.WithMiddleware(goplugin.Middleware{ClientStats: (*callCounter)(nil)}),
		"has no description": goplugin.WithHostServices(goplugin.BindGRPC(func(r grpc.ServiceRegistrar) {
			r.RegisterService(nil, struct{}{})
		})),
	} {
		_ = r.failLaunch(self(), "", goplugin.PhaseConfigure, words, option)
	}
	_, _, err := goplugin.Adapters[any]{{}}.Launch(r.ctx, self())
	r.says(err, "an adapter is empty")
	_, plugin := r.launch("")
	r.says(plugin.Reload(r.ctx, self(), nil), "an option is nil")
	_ = r.failLaunch(self(), "nil-hooks", goplugin.PhaseHandshake, "OnShutdown(nil)")
}

func init() {
	moreTraits["nil-hooks"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.OnStart(nil), goplugin.OnShutdown(nil)}
	}
}
