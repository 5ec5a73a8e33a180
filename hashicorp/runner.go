package hashicorp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"
	pluginrunner "github.com/hashicorp/go-plugin/runner"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Runner returns a RunnerFunc for go-plugin's ClientConfig, which takes the place of Cmd and
// SecureConfig. It starts the plugin at path as [goplugin.Launch] would: with no stdin and few
// variables, pinned and confined as opts say, and to end with its host. go-plugin then connects, so
// the plugin may use any protocol, broker and TLS that the library has.
//
// The options that apply are those of the command, such as [goplugin.WithArgs] and
// [goplugin.WithSHA256], a sandbox, [goplugin.WithName] and [goplugin.WithOutliveHost]. Any other fails
// the start. The error of a start that fails before go-plugin has the handshake is a
// *[goplugin.LaunchError].
//
// ClientConfig.SkipHostEnv has no effect: the plugin gets the host's environment if, and only if, opts
// has [goplugin.WithInheritedEnv].
//
// With a runner, go-plugin leaves the Pid of its ReattachConfig at 0. A client that reattaches with
// that reports a live plugin as exited, and cannot kill it by force. So set the Pid first:
//
//	reattach := client.ReattachConfig()
//	reattach.Pid, err = strconv.Atoi(client.ID())
func Runner(
	path string, opts ...goplugin.LaunchOption,
) func(hclog.Logger, *exec.Cmd, string) (pluginrunner.Runner, error) {
	option := goplugin.WithLaunchOptions(opts...)
	return func(logger hclog.Logger, cmd *exec.Cmd, socketDir string) (pluginrunner.Runner, error) {
		return &process{
			path: path, option: option, logger: logger, env: cmd.Env, dir: socketDir,
			stderr: newBacklog(), released: make(chan struct{}), done: make(chan struct{}),
		}, nil
	}
}

// process is one process of go-plugin's client. It implements [pluginrunner.Runner].
type process struct {
	path   string
	option goplugin.LaunchOption
	logger hclog.Logger
	env    []string
	// dir is where go-plugin listens. That library leaves it behind after a failed start.
	dir    string
	stderr *backlog

	// Start sets these.
	addresses
	name        string
	destination *logs.Destination
	output      *logs.Output
	child       runner.Process
	found       runner.Found

	// released is closed when nothing is left of the process, and crash is then valid. done is closed
	// when its output has been delivered too.
	released, done chan struct{}
	crash          error
}

// Start returns when the plugin has printed its handshake, since go-plugin would lose the cause of a
// failure before that.
func (p *process) Start(ctx context.Context) error {
	failure := p.start(ctx)
	if failure == nil {
		p.stderr.open()
		go p.watch()
		return nil
	}
	if p.child != nil {
		p.child.Kill()
		failure.Output = strings.TrimSpace(failure.Output + "\n" + p.output.LastWords())
	}
	p.release()
	p.finish()
	if errors.Is(failure, context.DeadlineExceeded) {
		failure.Err = fmt.Errorf("%w; see ClientConfig.StartTimeout", failure.Err)
	}
	failure.Plugin = p.name
	return failure
}

func (p *process) start(ctx context.Context) (failure *fault.LaunchError) {
	protocol, offered, offerErr := readOffer(p.env)
	config, configErr := configure(p.path, p.option, offered)
	p.name = cmp.Or(config.Name, runner.NameOf(p.path))
	p.destination = &logs.Destination{Logger: slog.New(handler{logger: p.logger}), Stderr: p.stderr}
	p.output = p.destination.Output(p.name)
	dir, dirErr := filepath.Abs(p.dir)
	if err := cmp.Or(offerErr, configErr, dirErr); err != nil {
		return fault.Failed(fault.PhaseConfigure, err)
	}
	relay := &runner.Relay{Env: protocol, Dir: dir}
	p.child, failure = config.First.Prepare(runner.Request{
		Name: p.name, Command: config.Command, Offered: offered, Outlive: config.Outlive, Output: p.output,
		Relay: relay, NetRPC: true, Plaintext: true, // TLS is go-plugin's to set up.
	})
	if failure != nil {
		return failure
	}
	p.beginTranslating(p.child, relay)
	p.found, failure = p.child.Start(ctx, "")
	return failure
}

func (p *process) watch() {
	<-p.child.Exited()
	exit := p.child.Kill()
	if exit.Code != 0 && !exit.Unknown {
		p.crash = &fault.CrashError{
			Plugin: p.name, PID: p.found.PID, ExitCode: exit.Code, Signal: exit.Signal, Reason: exit.Reason,
			Stderr: p.output.LastWords(),
		}
	}
	p.release()
	p.finish()
}

func (p *process) release() {
	defer close(p.released)
	p.endTranslating()
	if p.child != nil {
		p.child.Release()
	}
	if err := os.RemoveAll(p.dir); err != nil {
		p.output.Log(slog.LevelWarn, "cannot remove the plugin's socket directory", "error", err)
	}
}

func (p *process) finish() {
	defer close(p.done)
	_ = p.destination.Close() // It has logged any loss.
	p.stderr.close()
}

// Stdout has only the handshake. The rest, which go-plugin would discard, goes to the logger.
func (p *process) Stdout() io.ReadCloser {
	return io.NopCloser(io.MultiReader(strings.NewReader(p.found.Handshake+"\n"), endsWith(p.done)))
}

func (p *process) Stderr() io.ReadCloser { return p.stderr.reader() }

func (p *process) Name() string { return p.name }

// ID is empty after a failed start, which tells go-plugin that there is nothing to kill.
func (p *process) ID() string {
	if p.found.PID == 0 {
		return ""
	}
	return strconv.Itoa(p.found.PID)
}

// Diagnose has nothing to add, since Start has reported any failure before the handshake.
func (*process) Diagnose(context.Context) string { return "" }

func (p *process) Wait(ctx context.Context) error {
	select {
	case <-p.released:
		return p.crash
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Kill waits for the clean-up, since a host whose start go-plugin has refused may exit at once.
func (p *process) Kill(ctx context.Context) error {
	if wait.Closed(p.released) {
		return nil
	}
	p.child.Kill()
	if !wait.Closed(p.child.Exited()) {
		return fmt.Errorf("plugin %s (pid %d) was killed, but has not ended", p.name, p.found.PID)
	}
	select {
	case <-p.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// endsWith is an empty reader that ends when the channel is closed.
type endsWith <-chan struct{}

func (done endsWith) Read([]byte) (int, error) {
	<-done
	return 0, io.EOF
}
