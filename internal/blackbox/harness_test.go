package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// patience bounds every wait, so that a bug fails a test instead of hanging it.
const patience = 2 * time.Minute

// rig runs one test, and fails it if anything is left afterwards.
type rig struct {
	*testing.T
	ctx context.Context
	// tmp is the temporary directory, which every descendant inherits.
	tmp  string
	logs *recorder
	// onLane makes each process open a lane before the test's own calls.
	// With shared, that lane is in shared memory, and the process opens one to the host as well.
	onLane, shared bool

	mu     sync.Mutex
	warmed map[*lane.Pool]uint64
}

func newRig(t *testing.T) *rig {
	t.Helper()
	tmp, err := os.MkdirTemp(shortTempDir, "rig")
	must(err)
	t.TempDir() // Settles where t.TempDir goes before the variable changes.
	t.Setenv(tempVariable, tmp)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r := &rig{T: t, ctx: ctx, tmp: tmp, logs: newRecorder(), warmed: map[*lane.Pool]uint64{}}
	goroutines, descriptors := goleak.IgnoreCurrent(), countDescriptors()
	t.Cleanup(func() {
		defer func() { must(os.RemoveAll(tmp)) }()
		cancel()
		goleak.VerifyNone(t, goroutines)
		r.eventually("nothing is left", func() error {
			if now := countDescriptors(); now > descriptors {
				return fmt.Errorf("%d descriptors are open, up from %d", now, descriptors)
			}
			return r.leftovers()
		})
	})
	return r
}

// onEveryCarrier runs a test over gRPC and over each kind of lane.
func onEveryCarrier(t *testing.T, test func(r *rig)) {
	t.Helper()
	t.Run("grpc", func(t *testing.T) { test(newRig(t)) })
	onEachLane(t, func(r *rig) {
		test(r)
		var carried uint64
		for pool, warmUps := range r.warmed {
			_, total := pool.Stats()
			carried += total - warmUps
		}
		if carried == 0 {
			r.Error("no call of the test took the lane")
		}
	})
}

// onEachLane runs a test with lanes on their sockets, and with lanes in shared memory.
func onEachLane(t *testing.T, test func(r *rig)) {
	t.Helper()
	for _, kind := range []string{"lane", "shared"} {
		if kind == "shared" && !shm.Supported {
			continue
		}
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			r.onLane, r.shared = true, kind == "shared"
			test(r)
		})
	}
}

func (r *rig) options(traits string, opts []goplugin.LaunchOption) []goplugin.LaunchOption {
	path := goplugin.LaunchOption(goplugin.WithoutDirectLane())
	if r.onLane {
		path = goplugin.WithStartHook(r.warm)
	}
	if r.onLane && !r.shared {
		path = goplugin.WithLaunchOptions(path, goplugin.WithoutSharedMemory())
	}
	return append([]goplugin.LaunchOption{path, sentinels, goplugin.WithLogger(slog.New(r.logs)), mode(traits)}, opts...)
}

func mode(traits string) goplugin.CommandOption { return goplugin.WithEnv(modeVariable + "=" + traits) }

// warm calls until a lane is open. Each call has the plugin do the same, if its lanes are in shared memory.
func (r *rig) warm(ctx context.Context, peer goplugin.Peer) error {
	for pool := lanesOf(peer); ; {
		if idle, carried := pool.Stats(); idle > 0 {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.warmed[pool] = carried
			return nil
		}
		if err := peer.Invoke(ctx, "/probe.v1.Probe/Do", &message{Op: "warm"}, new(message)); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
}

// launch starts the test binary as a plugin with some traits.
func (r *rig) launch(traits string, opts ...goplugin.LaunchOption) (probev1plugin.Probe, *goplugin.Plugin) {
	r.Helper()
	return r.launchPath(self(), traits, opts...)
}

func (r *rig) launchPath(path, traits string, opts ...goplugin.LaunchOption) (probev1plugin.Probe, *goplugin.Plugin) {
	r.Helper()
	client, plugin, err := probev1plugin.LaunchProbe(r.ctx, path, r.options(traits, opts)...)
	r.ok(err)
	r.Cleanup(func() { plugin.Close() })
	return client, plugin
}

// failLaunch expects a launch to fail in a phase, with an error that has some words.
func (r *rig) failLaunch(path, traits string, phase goplugin.Phase, words string, opts ...goplugin.LaunchOption) *goplugin.LaunchError {
	r.Helper()
	_, plugin, err := probev1plugin.LaunchProbe(r.ctx, path, r.options(traits, opts)...)
	if err == nil {
		plugin.Close()
	}
	failure := as[*goplugin.LaunchError](r, err)
	r.says(err, words)
	equal(r, failure.Phase, phase)
	return failure
}

func self() string {
	path, err := os.Executable()
	must(err)
	return path
}

func (r *rig) do(client probev1plugin.Probe, req *message) *message {
	r.Helper()
	resp, err := client.Do(r.ctx, req)
	r.ok(err)
	return resp
}

// background makes a call on another goroutine, and returns the way to its result.
func (r *rig) background(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error {
		r.Helper()
		return receive(r, result)
	}
}

// block starts a call, and returns once the plugin is holding it.
func (r *rig) block(ctx context.Context, call func(context.Context, *message) (*message, error)) func() error {
	r.Helper()
	result := r.background(func() error { return errOf(call(ctx, &message{Op: "block"})) })
	r.logs.await(r, "blocked")
	return result
}

// socketDir returns the directory of the only plugin that is running.
func (r *rig) socketDir() string {
	r.Helper()
	dirs, err := filepath.Glob(filepath.Join(r.tmp, "*"))
	r.ok(err)
	equal(r, len(dirs), 1)
	return dirs[0]
}

// leftovers reports socket directories and processes.
func (r *rig) leftovers() error {
	if entries, _ := os.ReadDir(r.tmp); len(entries) > 0 {
		return fmt.Errorf("%s is still there", entries[0].Name())
	}
	return r.leftoverProcesses()
}

func errOf[T any](_ T, err error) error { return err }

func receive[T any](r *rig, c <-chan T) T {
	r.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		r.Fatal("gave up waiting")
		panic("unreachable")
	}
}

// eventually polls, for what the kernel offers no event for.
func (r *rig) eventually(what string, check func() error) {
	r.Helper()
	deadline := time.Now().Add(15 * time.Second)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			r.Fatalf("waiting until %s: %v", what, err)
		}
		<-time.After(5 * time.Millisecond)
	}
}

// recorder is a slog.Handler that tests can wait on.
type recorder struct {
	*records
	attrs []slog.Attr
}

type records struct {
	mu      sync.Mutex
	unread  []slog.Record
	bytes   int
	longest int
	changed chan struct{}
}

func newRecorder() *recorder { return &recorder{records: &records{changed: make(chan struct{})}} }

func (*recorder) Enabled(context.Context, slog.Level) bool { return true }
func (h *recorder) WithGroup(string) slog.Handler          { return h }

func (h *recorder) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &recorder{h.records, slices.Concat(h.attrs, attrs)}
}

func (h *recorder) Handle(_ context.Context, record slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.bytes, h.longest = h.bytes+len(record.Message), max(h.longest, len(record.Message))
	if len(record.Message) < 500 { // Floods are only counted.
		record.AddAttrs(h.attrs...)
		h.unread = append(h.unread, record)
		close(h.changed)
		h.changed = make(chan struct{})
	}
	return nil
}

// take removes the first record with a message, and formats it. It does not wait.
func (h *recorder) take(message string) (string, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.unread, func(record slog.Record) bool { return record.Message == message })
	if i < 0 {
		return "", h.changed
	}
	text := h.unread[i].Level.String()
	h.unread[i].Attrs(func(attr slog.Attr) bool {
		text += " " + attr.String()
		return true
	})
	h.unread = slices.Delete(h.unread, i, i+1)
	return text, nil
}

func (h *recorder) await(r *rig, message string) string {
	r.Helper()
	for {
		text, changed := h.take(message)
		if changed == nil {
			return text
		}
		receive(r, changed)
	}
}

// count removes the records with a message, and says how many there were.
func (h *recorder) count(message string) int {
	for n := 0; ; n++ {
		if _, changed := h.take(message); changed != nil {
			return n
		}
	}
}

// lanesOf returns the lanes to a peer's latest process, or nil.
func lanesOf(peer goplugin.Peer) *lane.Pool { return bridge.PeerOf(peer).Latest().Lanes() }

// warmLane tries to open a lane to a host, with calls that none of the host's code sees. It gives up
// after a while, since the host may have no room for a lane.
func warmLane(ctx context.Context, host goplugin.Peer) error {
	pool := lanesOf(host)
	for i := 0; pool != nil && i < 100; i++ {
		if idle, _ := pool.Stats(); idle > 0 {
			break
		}
		err := bridge.PeerOf(host).InvokeOwn(ctx, wire.MethodClose, new(wire.HandleRequest), new(wire.HandleResponse))
		if err != nil {
			return err
		}
	}
	return nil
}
