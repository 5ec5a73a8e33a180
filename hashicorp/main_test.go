package hashicorp_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"go.uber.org/goleak"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// patience bounds each wait for an event. Only a failing test uses it up.
const patience = time.Minute

var (
	handshake = plugin.HandshakeConfig{ProtocolVersion: 3, MagicCookieKey: "PROBE_COOKIE", MagicCookieValue: "a=b"}
	plugins   = plugin.PluginSet{"probe": probePlugin{}}
)

// TestMain makes the test binary a plugin that has none of goplugin's code, when a host starts it.
func TestMain(m *testing.M) {
	if os.Getenv(handshake.MagicCookieKey) == "" {
		// The race detector would otherwise hold each plugin for a second at its exit.
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
		goleak.VerifyTestMain(m)
	}
	config := &plugin.ServeConfig{HandshakeConfig: handshake, Plugins: plugins}
	switch mode := strings.Join(os.Args[1:], " "); {
	case mode == "fail":
		fmt.Fprintln(os.Stderr, "no licence file")
		os.Exit(3)
	case mode == "chatty":
		fmt.Println("a banner")
		fmt.Fprint(os.Stderr, strings.Repeat("more than a pipe holds\n", 5000))
	case mode == "silent":
		time.Sleep(time.Hour)
	case mode == "own TLS":
		config.TLSProvider = func() (*tls.Config, error) { return new(tls.Config), nil }
	case mode == "tcp":
		serveTCP()
	case len(os.Args) == 3:
		announce(os.Args[1], os.Args[2])
	}
	plugin.Serve(config)
}

// forwarded is the stderr that serveTCP sends through the connection.
var forwarded, toForward = io.Pipe()

// serveTCP listens as go-plugin does on Windows, and as plugins in other languages often do.
func serveTCP() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Printf("1|3|tcp|%s\n", listener.Addr())
	done := make(chan struct{})
	server := &plugin.RPCServer{Plugins: plugins, Stdout: io.MultiReader(), Stderr: forwarded, DoneCh: done}
	go server.Serve(listener)
	<-done
	os.Exit(0)
}

// announce names a socket that is not the plugin's, directly or through a link.
func announce(how, socket string) {
	link := os.Getenv("PLUGIN_UNIX_SOCKET_DIR") + "/link"
	var err error
	switch how {
	case "link":
		socket, err = link, os.Symlink(socket, link)
	case "linked directory":
		socket, err = link+"/"+filepath.Base(socket), os.Symlink(filepath.Dir(socket), link)
	}
	if err != nil {
		panic(err)
	}
	fmt.Printf("1|3|unix|%s\n", socket)
	time.Sleep(time.Hour)
}

// Request is exported for net/rpc, as are the two servers.
type Request struct {
	Op, Text string
	Callback uint32
}

type probePlugin struct{}

func (probePlugin) Server(broker *plugin.MuxBroker) (any, error) {
	return &ProbeServer{broker: broker, stderr: realStderr}, nil
}

func (probePlugin) Client(broker *plugin.MuxBroker, client *rpc.Client) (any, error) {
	return &probe{broker, client}, nil
}

// realStderr is taken before go-plugin replaces os.Stderr.
var realStderr = os.Stderr

type ProbeServer struct {
	broker *plugin.MuxBroker
	stderr io.Writer
	kept   *rpc.Client
	state  string
}

func (s *ProbeServer) Do(request Request, reply *string) (err error) {
	switch request.Op {
	case "pid":
		*reply = strconv.Itoa(os.Getpid())
	case "echo":
		*reply = request.Text
	case "set":
		s.state = request.Text
	case "get":
		*reply = s.state
	case "slow":
		fmt.Println("working")
		time.Sleep(200 * time.Millisecond)
		*reply = strconv.Itoa(os.Getpid())
	case "env":
		*reply = os.Getenv(request.Text)
	case "read":
		_, err = os.ReadFile(request.Text)
	case "print":
		fmt.Println(request.Text)
		fmt.Fprintln(os.Stderr, "[ERROR] on the stream")
	case "log":
		logger := hclog.New(&hclog.LoggerOptions{Name: "db", Output: s.stderr, Level: hclog.Trace, JSONFormat: true})
		logger.Trace("tracing")
		logger.Warn(request.Text, "free", 3, "disk", map[string]any{"name": "sda"})
	case "crash":
		go panic(request.Text)
		select {}
	case "exit":
		_, _ = io.WriteString(toForward, request.Text)
		_, _ = toForward.Write(nil) // This returns when the text has been sent.
		os.Exit(3)
	case "offer":
		id := s.broker.NextId()
		go s.broker.AcceptAndServe(id, &ProbeServer{broker: s.broker})
		*reply = fmt.Sprint(id)
	case "call back", "keep":
		return s.callBack(request, reply)
	case "drop":
		return s.kept.Close()
	default:
		return errors.New("no such op")
	}
	return err
}

func (s *ProbeServer) callBack(request Request, reply *string) error {
	conn, err := s.broker.Dial(request.Callback)
	if err != nil {
		return err
	}
	host := rpc.NewClient(conn)
	err = host.Call("Plugin.Call", request.Text, reply)
	if request.Op == "keep" {
		s.kept = host
		return err
	}
	return errors.Join(err, host.Close())
}

type CallbackServer struct{ call func(string) (string, error) }

func (s CallbackServer) Call(text string, reply *string) (err error) {
	*reply, err = s.call(text)
	return err
}

// probe is the host's stub.
type probe struct {
	broker *plugin.MuxBroker
	client *rpc.Client
}

func (p *probe) do(op, text string) (reply string, _ error) {
	err := p.client.Call("Plugin.Do", Request{Op: op, Text: text}, &reply)
	return reply, err
}

func (p *probe) withCallback(op, text string, call func(string) (string, error)) (reply string, _ error) {
	id := p.broker.NextId()
	go p.broker.AcceptAndServe(id, CallbackServer{call})
	err := p.client.Call("Plugin.Do", Request{Op: op, Text: text, Callback: id}, &reply)
	return reply, err
}

func shout(text string) (string, error) { return strings.ToUpper(text), nil }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// fails checks that err has each part, which is a text or an error.
func fails(t *testing.T, err error, parts ...any) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	for _, part := range parts {
		target, isError := part.(error)
		if isError && !errors.Is(err, target) || !isError && !strings.Contains(err.Error(), part.(string)) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}

func self(t *testing.T) string { return must(os.Executable())(t) }

// transcript collects text that a test can wait for.
type transcript struct {
	mu      sync.Mutex
	text    strings.Builder
	changed chan struct{}
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// await takes one waiter at a time.
func (s *transcript) await(t *testing.T, part string) {
	t.Helper()
	for {
		changed := make(chan struct{})
		s.mu.Lock()
		s.changed = changed
		s.mu.Unlock()
		text := s.String()
		if strings.Contains(text, part) {
			return
		}
		if !wait.For(changed, patience) {
			t.Fatalf("%q is missing from:\n%s", part, text[max(0, len(text)-4096):])
		}
	}
}

// running is a plugin under goplugin's supervisor. Its log has its events too.
type running struct {
	*goplugin.Plugin
	log transcript
}

// launch sets a grace period so long that a test hangs if a stop has to wait for that period.
func launch(t *testing.T, opts ...goplugin.LaunchOption) *running {
	t.Helper()
	r := launchUnclosed(t, opts...)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

func launchUnclosed(t *testing.T, opts ...goplugin.LaunchOption) *running {
	t.Helper()
	r := new(running)
	defaults := goplugin.WithLaunchOptions(
		goplugin.WithName("probe"), goplugin.WithGracePeriod(time.Hour),
		goplugin.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))),
		goplugin.WithEventHandler(func(e goplugin.Event) { _, _ = fmt.Fprintln(&r.log, e.PID, e.Kind, e.Reason) }),
	)
	opts = append([]goplugin.LaunchOption{defaults}, opts...)
	r.Plugin = must(hashicorp.Launch(t.Context(), self(t), handshake, plugins, opts...))(t)
	return r
}

func dispense(t *testing.T, from goplugin.Peer) *probe {
	t.Helper()
	return must(hashicorp.Dispense[*probe](t.Context(), from, "probe"))(t)
}

func do(t *testing.T, from goplugin.Peer, op, text string) string {
	t.Helper()
	return must(dispense(t, from).do(op, text))(t)
}
