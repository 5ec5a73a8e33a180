package interop_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/sandbox"
)

// role is what the test binary plays when a test runs it again. One binary plays
// every role, which shows that goplugin and hashicorp/go-plugin link into one program.
type role string

const (
	ourPlugin          role = "our-plugin"
	ourOutlivingPlugin role = "our-outliving-plugin"
	ourChattyPlugin    role = "our-chatty-plugin"
	ourStubPlugin      role = "our-stub-plugin"
	ourTracedPlugin    role = "our-traced-plugin"
	theirPlugin        role = "their-plugin"
	theirAdapterPlugin role = "their-adapter-plugin"
	theirNetRPCPlugin  role = "their-netrpc-plugin"
	theirTLSPlugin     role = "their-tls-plugin"
	// Each host launches the role in pluginVariable, and then runs until its input ends.
	ourHost          role = "our-host"
	ourOutlivingHost role = "our-outliving-host"
	theirHost        role = "their-host"
	// These are hashicorp/go-plugin's host with our runner.
	runnerHost          role = "runner-host"
	sandboxedRunnerHost role = "sandboxed-runner-host"
	outlivingRunnerHost role = "outliving-runner-host"
)

const (
	roleVariable   = "INTEROP_ROLE"
	pluginVariable = "INTEROP_PLUGIN"
)

func (r role) env() string { return roleVariable + "=" + string(r) }

func TestMain(m *testing.M) {
	r := role(os.Getenv(roleVariable))
	if r == "" {
		m.Run()
	} else if err := r.play(); err != nil {
		log.Fatal(err)
	}
}

func (r role) play() error {
	switch r {
	case ourPlugin:
		serveOurs()
	case ourOutlivingPlugin:
		serveOurs(goplugin.WithOutliveHost())
	case ourChattyPlugin:
		serveOurs(goplugin.OnStart(printTooMuch))
	case ourStubPlugin:
		serveStubs()
	case ourTracedPlugin:
		serveTraced()
	case theirPlugin:
		serveTheirs()
	case theirAdapterPlugin:
		serveAdapter()
	case theirNetRPCPlugin:
		serveNetRPC()
	case theirTLSPlugin:
		serveOwnTLS()
	case runnerHost:
		return playRunnerHost()
	case sandboxedRunnerHost:
		return playRunnerHost(sandbox.With(sandbox.Policy{}))
	case outlivingRunnerHost:
		return playRunnerHost(goplugin.WithOutliveHost())
	case ourHost:
		return playOurHost()
	case ourOutlivingHost:
		return playOurHost(goplugin.WithOutliveHost())
	case theirHost:
		return playTheirHost()
	default:
		return fmt.Errorf("unknown role %q", r)
	}
	return nil
}

func playOurHost(opts ...goplugin.LaunchOption) error {
	ctx := context.Background()
	opts = append(opts, goplugin.WithEnv(role(os.Getenv(pluginVariable)).env()))
	client, p, err := echov1plugin.LaunchEcho(ctx, os.Args[0], opts...)
	if err != nil {
		return err
	}
	if details, err := p.AttachDetails(); err == nil {
		fmt.Println("details", details)
	} else if _, err := client.Say(ctx, &echov1.Note{Op: "fork"}); err != nil {
		return err
	}
	return awaitEndOfInput()
}

func playTheirHost() error {
	config := theirConfig(os.Args[0], role(os.Getenv(pluginVariable)))
	config.AutoMTLS, config.Logger = false, hclog.NewNullLogger() // hashicorp/go-plugin cannot reattach under mutual TLS.
	client := plugin.NewClient(config)
	if _, err := client.Client(); err != nil {
		return err
	}
	fmt.Println("plugin", client.ReattachConfig().Pid, "at", client.ReattachConfig().Addr)
	return awaitEndOfInput()
}

func awaitEndOfInput() error {
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// startHost runs a host in a process of its own, and waits until it has launched a plugin.
func startHost(t *testing.T, host, launched role) *harness.Process {
	t.Helper()
	cmd := harness.Command(harness.Self(t), host.env(), pluginVariable+"="+string(launched))
	_, err := cmd.StdinPipe()
	harness.Must(t, err)
	process := harness.Start(t, cmd)
	process.Output.Await(t, "ready\n")
	return process
}

// launch runs a role under our host until the end of the test.
func launch(t *testing.T, r role, opts ...goplugin.LaunchOption) (echov1plugin.Echo, *goplugin.Plugin) {
	t.Helper()
	opts = append([]goplugin.LaunchOption{goplugin.WithEnv(r.env()), goplugin.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil)))}, opts...)
	client, p, err := echov1plugin.LaunchEcho(t.Context(), harness.Self(t), opts...)
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, p.Close()) })
	return client, p
}
