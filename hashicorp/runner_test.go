package hashicorp_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

// theirHost is go-plugin's client with a Runner. It reads its configuration only when it starts.
type theirHost struct {
	*plugin.Client
	config      *plugin.ClientConfig
	log, stdout transcript
}

func newTheirHost(t *testing.T, path string, opts ...goplugin.LaunchOption) *theirHost {
	t.Helper()
	sockets := shortDir(t)
	h := new(theirHost)
	h.config = &plugin.ClientConfig{
		HandshakeConfig: handshake, Plugins: plugins, SyncStdout: &h.stdout,
		RunnerFunc:       hashicorp.Runner(path, goplugin.WithName("probe"), goplugin.WithLaunchOptions(opts...)),
		Logger:           hclog.New(&hclog.LoggerOptions{Name: "host", Output: &h.log, Level: hclog.Debug}),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: sockets},
	}
	h.Client = plugin.NewClient(h.config)
	t.Cleanup(func() {
		h.Kill()
		equal(t, "directories left", len(must(os.ReadDir(sockets))(t)), 0)
	})
	return h
}

// shortDir leaves room in its path for a socket's name.
func shortDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", ""))(t)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

func (h *theirHost) dispense(t *testing.T) *probe {
	t.Helper()
	return must(must(h.Client.Client())(t).Dispense("probe"))(t).(*probe)
}

func (h *theirHost) start() error {
	_, err := h.Start()
	return err
}

func TestRunner(t *testing.T) {
	t.Setenv("HOST_SECRET", "hunter2")
	digest := fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(self(t)))(t)))
	for _, mutual := range []bool{false, true} {
		h := newTheirHost(t, self(t), goplugin.WithSHA256(digest), goplugin.WithEnv("GIVEN=yes"),
			goplugin.WithArgs("chatty"))
		h.config.AutoMTLS, h.config.SkipHostEnv = mutual, mutual
		stub := h.dispense(t)
		equal(t, "id", h.ID(), must(stub.do("pid", ""))(t))
		equal(t, "callback", must(stub.withCallback("call back", "hi", shout))(t), "HI")
		equal(t, "a given variable", must(stub.do("env", "GIVEN"))(t), "yes")
		equal(t, "the host's secret", must(stub.do("env", "HOST_SECRET"))(t), "")

		must(stub.do("print", "printed"))(t)
		must(stub.do("log", "logged"))(t)
		h.stdout.await(t, "printed\n")
		h.log.await(t, "[WARN]  host.probe: logged")
		h.log.await(t, "host.probe: a banner")
		equal(t, "lines before the handshake", strings.Count(h.log.String(), "more than a pipe holds"), 5000)
		h.Kill()
		equal(t, "exited", h.Exited(), true)
	}
}

func TestRunnerInheritsOnRequest(t *testing.T) {
	t.Setenv("HOST_SECRET", "hunter2")
	t.Setenv("PLUGIN_MIN_PORT", "1") // A host that is itself a plugin has its own host's variables.
	t.Setenv("PLUGIN_CLIENT_CERT", "of another host")
	for _, skip := range []bool{false, true} {
		h := newTheirHost(t, self(t), goplugin.WithInheritedEnv())
		h.config.SkipHostEnv = skip
		stub := h.dispense(t)
		equal(t, "the host's secret", must(stub.do("env", "HOST_SECRET"))(t), "hunter2")
		equal(t, "the certificate", must(stub.do("env", "PLUGIN_CLIENT_CERT"))(t), "")
	}
}

func TestReattachWithTheRunnersID(t *testing.T) {
	first := newTheirHost(t, self(t))
	first.dispense(t)
	reattach := first.ReattachConfig()
	equal(t, "the Pid that go-plugin gives", reattach.Pid, 0)
	reattach.Pid = must(strconv.Atoi(first.ID()))(t)

	second := newTheirHost(t, self(t))
	second.config.RunnerFunc, second.config.Reattach = nil, reattach
	equal(t, "the process that answers", must(second.dispense(t).do("pid", ""))(t), second.ID())
}

func TestRunnerReportsACrash(t *testing.T) {
	h := newTheirHost(t, self(t))
	_, err := h.dispense(t).do("crash", "last words")
	fails(t, err)
	h.log.await(t, "crashed: exit status 2")
	h.log.await(t, "host.probe: panic: last words")
}

func TestRunnerNamesTheCauseOfAFailedStart(t *testing.T) {
	err := newTheirHost(t, self(t), goplugin.WithArgs("fail")).start()
	fails(t, err, "exit status 3", "no licence file")
	if failure, ok := errors.AsType[*goplugin.LaunchError](err); !ok || failure.Plugin != "probe" {
		t.Errorf("got %#v, want a LaunchError", err)
	}
	fails(t, newTheirHost(t, filepath.Join(t.TempDir(), "absent")).start(), os.ErrNotExist)
	fails(t, newTheirHost(t, self(t), goplugin.WithSHA256(strings.Repeat("0", 64))).start(), goplugin.ErrChecksum)

	h := newTheirHost(t, self(t), goplugin.WithArgs("silent"))
	h.config.StartTimeout = 50 * time.Millisecond
	fails(t, h.start(), context.DeadlineExceeded, "ClientConfig.StartTimeout")

	h = newTheirHost(t, self(t))
	h.config.MagicCookieValue = "other"
	fails(t, h.start(), "built for another host")

	h = newTheirHost(t, self(t))
	h.config.ProtocolVersion++
	fails(t, h.start(), "upgrade the plugin")

	h = newTheirHost(t, self(t))
	h.config.Plugins = nil
	fails(t, h.start(), "ClientConfig.Plugins")

	h = newTheirHost(t, self(t))
	h.config.AllowedProtocols = []plugin.Protocol{plugin.ProtocolGRPC}
	fails(t, h.start(), `plugin protocol "netrpc"`) // go-plugin refuses this one, and nothing is left either.
}

func TestRunnerRefusesOptionsThatCannotApply(t *testing.T) {
	confined := sandbox.With(sandbox.Policy{})
	for want, option := range map[string]goplugin.LaunchOption{
		"WithRestart cannot apply":          goplugin.WithRestart(goplugin.RestartPolicy{}),
		"WithIdleTimeout cannot apply":      goplugin.WithIdleTimeout(time.Second),
		"WithGracePeriod cannot apply":      goplugin.WithGracePeriod(0),
		"set ClientConfig.StartTimeout":     goplugin.WithStartTimeout(time.Minute),
		"set ClientConfig.Logger":           goplugin.WithLogger(slog.Default()),
		"set ClientConfig.VersionedPlugins": goplugin.Accept(goplugin.Protocol{}),
		"an option cannot apply":            goplugin.WithStrictSchema(),
		"keep only the command's options":   goplugin.WithoutDirectLane(),
		"an option is nil":                  nil,
		"an entry is not of the form":       goplugin.WithEnv("NAME"),
		"remove WithOutliveHost":            goplugin.WithLaunchOptions(goplugin.WithOutliveHost(), confined),
	} {
		fails(t, newTheirHost(t, self(t), option).start(), "configure", want)
	}
}

func TestRunnerInSandbox(t *testing.T) {
	sandboxtest.Require(t)
	for _, network := range []string{"unix", "tcp"} {
		stub := newTheirHost(t, self(t), sandbox.With(sandbox.Policy{}), goplugin.WithArgs(network)).dispense(t)
		equal(t, "callback", must(stub.withCallback("call back", "hi", shout))(t), "HI")
		_, err := stub.do("read", must(filepath.Abs("runner.go"))(t))
		fails(t, err, "runner.go")
	}
}

func TestSandboxedPluginCannotSendItsHostElsewhere(t *testing.T) {
	sandboxtest.Require(t)
	other := must(net.Listen("unix", filepath.Join(shortDir(t), "other")))(t)
	defer func() { check(t, other.Close()) }()
	for _, how := range []string{"announce", "link", "linked directory"} {
		h := newTheirHost(t, self(t), sandbox.With(sandbox.Policy{}), goplugin.WithArgs(how, other.Addr().String()))
		fails(t, h.start(), "not a socket in the plugin's own directory")
	}
}
