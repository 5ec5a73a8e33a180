package interop_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"testing"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// startByHand starts a plugin as a person would, and sets the variable that it prints.
func startByHand(t *testing.T, r role) *harness.Process {
	t.Helper()
	process := harness.Start(t, harness.Command(harness.Self(t), r.env(), "GOPLUGIN_DEBUG=1"))
	t.Setenv("GOPLUGIN_ATTACH", process.AwaitVariable(t, "GOPLUGIN_ATTACH"))
	return process
}

func TestAttachFromEnv(t *testing.T) {
	harness.Sandbox(t)
	process := startByHand(t, ourStubPlugin)
	info, err := os.Stat(os.Getenv("GOPLUGIN_ATTACH"))
	harness.Must(t, err)
	harness.Equal(t, "the mode of the file with the key", info.Mode(), 0o600)

	_, started := launch(t, ourStubPlugin)
	harness.Differs(t, "the plugin's PID in a host that has not opted in to attaching", started.PID(), process.Pid)

	for _, name := range []string{"first host", "second host"} {
		client, p := launch(t, ourStubPlugin, goplugin.WithAttachFromEnv(), goplugin.WithHostServices(echov1plugin.BindEcho(echo{name: name})))
		harness.Equal(t, "pid", say(t, client, "pid", ""), strconv.Itoa(process.Pid))
		harness.Equal(t, "security", say(t, client, "security", ""), "mutual TLS")
		harness.Equal(t, "callback", say(t, client, "host", ""), name)
		checkEveryKind(t, client)
		harness.Must(t, p.Close())
	}

	process.Interrupt(t)
	_, _, err = echov1plugin.LaunchEcho(t.Context(), harness.Self(t), goplugin.WithAttachFromEnv())
	harness.Fails(t, err, "GOPLUGIN_ATTACH", "start it again or unset the variable")
}

func TestAttachedBrokerWorksForEachHost(t *testing.T) {
	harness.Sandbox(t)
	process := startByHand(t, ourPlugin)
	for range 2 {
		p, err := goplugin.Launch(t.Context(), harness.Self(t), goplugin.Accept(echoAt(1), echoAt(2)), goplugin.WithAttachFromEnv())
		harness.Must(t, err)
		harness.Equal(t, "version", p.Version(), 2)
		checkBroker(t, newStubClient(p), ourBrokerOps(func(context.Context) goplugin.Peer { return p }), "mutual TLS")
		harness.Must(t, p.Close())
	}
	process.Interrupt(t)
}

func TestAttachedPluginEnds(t *testing.T) {
	harness.Sandbox(t)
	process := startByHand(t, ourStubPlugin)
	client, p := launch(t, ourStubPlugin, goplugin.WithAttachFromEnv())
	process.Interrupt(t)

	harness.Await(t, "the host to notice", p.Done())
	_, err := client.Say(t.Context(), new(echov1.Note))
	if _, ok := errors.AsType[*goplugin.CrashError](err); !ok {
		t.Errorf("got %v, want a CrashError", err)
	}
}

func TestAttachAfterHostRestart(t *testing.T) {
	for _, r := range []role{ourPlugin, theirPlugin} {
		t.Run(string(r), func(t *testing.T) {
			sandbox := harness.Sandbox(t)
			first := startHost(t, ourOutlivingHost, r)
			details := first.Output.Await(t, `details (.*)\n`)
			harness.Must(t, first.Kill())
			harness.Fails(t, first.Exit(t), "killed")

			client, second := launch(t, r, goplugin.WithAttach(details))
			pid := say(t, client, "pid", "")
			harness.Contains(t, details, `"pid":`+pid)
			details, err := second.AttachDetails()
			harness.Must(t, err)
			harness.Must(t, second.Detach())

			var log harness.Transcript
			client, third := launch(t, r, goplugin.WithAttach(details), goplugin.WithLogger(log.Logger()))
			harness.Equal(t, "pid", say(t, client, "pid", ""), pid)
			harness.Equal(t, "security", say(t, client, "security", ""), "mutual TLS")
			say(t, client, "stdout", "to the third host")
			log.Await(t, "to the third host")
			harness.Must(t, third.Close())
			harness.AwaitEmpty(t, sandbox)

			_, _, err = echov1plugin.LaunchEcho(t.Context(), harness.Self(t), goplugin.WithAttach(details))
			harness.Fails(t, err, "check that the plugin is still running")
		})
	}
}

// edit changes attach details.
func edit(t *testing.T, details string, change func(fields map[string]any)) goplugin.LaunchOption {
	t.Helper()
	var fields map[string]any
	harness.Must(t, json.Unmarshal([]byte(details), &fields))
	change(fields)
	edited, err := json.Marshal(fields)
	harness.Must(t, err)
	return goplugin.WithAttach(string(edited))
}

func TestClosingAttachedPluginSignalsNobody(t *testing.T) {
	sandbox := harness.Sandbox(t)
	_, p := launch(t, ourPlugin, goplugin.WithOutliveHost())
	details, err := p.AttachDetails()
	harness.Must(t, err)
	harness.Must(t, p.Detach())

	// The saved process id may be another program's by now.
	cat := harness.Command("cat")
	input, err := cat.StdinPipe()
	harness.Must(t, err)
	bystander := harness.Start(t, cat)
	_, p = launch(t, ourPlugin, edit(t, details, func(fields map[string]any) { fields["pid"] = bystander.Pid }))
	harness.Must(t, p.Close())

	harness.Must(t, input.Close())
	harness.Must(t, bystander.Exit(t))
	harness.AwaitEmpty(t, sandbox)
}

func TestAttachNeedsTheKeys(t *testing.T) {
	harness.Sandbox(t)
	saved := func() (*goplugin.Plugin, string) {
		_, p := launch(t, ourPlugin, goplugin.WithOutliveHost())
		details, err := p.AttachDetails()
		harness.Must(t, err)
		return p, details
	}
	p, details := saved()
	_, others := saved()
	var other struct{ TLS map[string]any }
	harness.Must(t, json.Unmarshal([]byte(others), &other))

	for want, change := range map[string]func(map[string]any){
		"no TLS keys":      func(fields map[string]any) { delete(fields, "tls") },
		"certificate":      func(fields map[string]any) { fields["tls"] = other.TLS },
		"upgrade the host": func(fields map[string]any) { fields["goplugin_attach"] = 2 },
	} {
		_, _, err := echov1plugin.LaunchEcho(t.Context(), harness.Self(t), edit(t, details, change))
		harness.Fails(t, err, want)
	}
	harness.Equal(t, "the plugin's own host", say(t, newStubClient(p), "", "still there"), "still there")
}
