//go:build unix

package pluginset_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

type (
	message = probev1.Message
	client  = probev1plugin.Probe
	config  = pluginset.Config[client]
)

const (
	// patience bounds every wait, so that a bug fails a test instead of hanging it.
	patience = time.Minute
	// identityVariable turns the test binary into a plugin, which answers with the variable's value.
	identityVariable = "PLUGINSET_TEST_IDENTITY"
	prefix           = "acme-"
)

func TestMain(m *testing.M) {
	if identity := os.Getenv(identityVariable); identity != "" {
		probev1plugin.ServeProbe(plugin{identity: identity}, goplugin.WithInfo("probe", identity))
		return
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1") // Otherwise each race-built child sleeps for a second as it exits.
	os.Exit(m.Run())
}

var ballast []byte

type plugin struct {
	probev1plugin.UnimplementedProbe
	identity string
}

func (p plugin) Do(ctx context.Context, req *message) (*message, error) {
	switch req.GetOp() {
	case "exit":
		os.Exit(1)
	case "env":
		return &message{Text: os.Getenv(req.GetText())}, nil
	case "pid":
		return &message{Number: int64(os.Getpid())}, nil
	case "grow":
		ballast = bytes.Repeat([]byte{1}, int(req.GetNumber()))
		return &message{Number: int64(len(ballast))}, nil
	case "open":
		_, err := os.ReadFile(req.GetText())
		return req, err
	case "callback":
		host, err := probev1plugin.DispenseProbe(goplugin.Host(ctx))
		if err != nil {
			return nil, err
		}
		return host.Do(ctx, req)
	case "give":
		handle, _, err := goplugin.ShareReader(ctx, goplugin.Host(ctx), strings.NewReader(p.identity))
		return &message{Readers: []*gopluginpb.ReaderHandle{handle}}, err
	case "read":
		reader, err := goplugin.OpenReader(ctx, goplugin.Host(ctx), req.GetReaders()[0])
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(reader)
		return &message{Text: p.identity, Number: int64(len(data))}, errors.Join(err, reader.Close())
	}
	return &message{Text: p.identity, Number: req.GetNumber()}, nil
}

// Down sends one message, and goes on until the plugin is told to finish. With an op, it never asks.
func (p plugin) Down(ctx context.Context, req *message, send func(*message) error) error {
	var draining <-chan struct{}
	if req.GetOp() == "" {
		draining = goplugin.Draining(ctx)
	}
	if err := send(&message{Text: p.identity}); err != nil {
		return err
	}
	select {
	case <-draining:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p plugin) Both(ctx context.Context, recv func() (*message, error), send func(*message) error) error {
	for {
		req, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(&message{Text: p.identity, Number: req.GetNumber()}); err != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}

// rig runs one test with a directory of plugins, and fails it if a process, a goroutine or a descriptor is left afterwards.
type rig struct {
	*testing.T
	ctx context.Context
	dir string
	set *pluginset.Set[client]

	mu     sync.Mutex
	events []goplugin.Event
	logs   strings.Builder
}

func newRig(t *testing.T) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	r := &rig{T: t, ctx: ctx, dir: filepath.Join(t.TempDir(), "plugins")}
	goroutines, descriptors := goleak.IgnoreCurrent(), r.countDescriptors()
	t.Cleanup(func() {
		cancel()
		goleak.VerifyNone(t, goroutines)
		r.eventually("the descriptors are closed", func() bool { return r.countDescriptors() <= descriptors })
		for _, e := range r.events {
			if e.Kind == goplugin.EventStarted && syscall.Kill(e.PID, 0) == nil {
				t.Errorf("process %d of plugin %s is still running", e.PID, e.Plugin)
			}
		}
		equal(r, "the number of starts that no event has ended", r.live(), 0)
	})
	return r
}

func (r *rig) countDescriptors() int {
	reader, writer, err := os.Pipe() // This starts the poller, which has descriptors of its own.
	r.ok(errors.Join(err, reader.Close(), writer.Close()))
	entries, err := filepath.Glob("/dev/fd/*")
	r.ok(err)
	return len(entries)
}

// Write takes the logs.
func (r *rig) Write(text []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs.Write(text)
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func (r *rig) logged(words string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.logs.String(), words)
}

// open fills in what every test's configuration has.
func (r *rig) open(c config, opts ...goplugin.LaunchOption) {
	r.Helper()
	logger := r.logger()
	c.Launch, c.Finder.Prefix, c.Finder.Dirs, c.Finder.Logger = probev1plugin.LaunchProbe, prefix, []string{r.dir}, logger
	own := c.Options
	c.Options = func(name string) []goplugin.LaunchOption {
		opts := opts
		if own != nil {
			opts = append(own(name), opts...)
		}
		return append([]goplugin.LaunchOption{goplugin.WithLogger(logger), goplugin.WithEnv("OPTION=" + name), goplugin.WithEventHandler(func(e goplugin.Event) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, e)
		})}, opts...)
	}
	set, err := pluginset.Open(r.ctx, c)
	r.ok(err)
	r.set = set
	r.Cleanup(func() {
		if err := set.Close(); err != nil {
			r.Errorf("close the set: %v", err)
		}
	})
}

func (r *rig) count(match func(goplugin.Event) bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(r.events), func(e goplugin.Event) bool { return !match(e) }))
}

// live is the gauge that a host would keep.
func (r *rig) live() int {
	return r.count(func(e goplugin.Event) bool { return e.Kind == goplugin.EventStarted }) - r.count(func(e goplugin.Event) bool { return e.Reason != "" })
}

func (r *rig) awaitEnd(name string, reason goplugin.Reason) {
	r.Helper()
	r.eventually(fmt.Sprintf("a process of %s has ended as %s", name, reason), func() bool {
		return r.count(func(e goplugin.Event) bool { return e.Plugin == name && e.Reason == reason }) > 0
	})
}

// script returns a plugin that answers with an identity.
func script(identity string) string {
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	return fmt.Sprintf("#!/bin/sh\n%s='%s' exec '%s'\n", identityVariable, identity, self)
}

// broken returns a program that logs a line each time that it fails to be a plugin.
func broken(line string) string { return "#!/bin/sh\necho '" + line + "' >&2; exit 1\n" }

const hanging = "#!/bin/sh\necho hanging >&2; exec sleep 600\n"

func (r *rig) path(name, version string) string {
	return filepath.Join(r.dir, prefix+name+"_v"+version)
}

// write puts a whole file in place.
func (r *rig) write(path, content string) {
	r.Helper()
	staged := filepath.Join(filepath.Dir(path), ".staged")
	r.ok(os.MkdirAll(filepath.Dir(path), 0o755))
	r.ok(errors.Join(os.WriteFile(staged, []byte(content), 0o755), os.Rename(staged, path)))
}

// put installs a plugin that answers with its name and its version.
func (r *rig) put(name, version string) { r.write(r.path(name, version), script(name+" "+version)) }

// lock pins the best version of some plugins, and no others.
func (r *rig) lock(path string, names ...string) {
	r.Helper()
	finder := discovery.Finder{Prefix: prefix, Dirs: []string{r.dir}, Lock: new(discovery.Lock)}
	for _, name := range names {
		_, err := finder.Record(name, "")
		r.ok(err)
	}
	r.ok(finder.Lock.Write(path))
}

func (r *rig) get(name string) client {
	r.Helper()
	c, err := r.set.Get(r.ctx, name)
	r.ok(err)
	return c
}

func (r *rig) ask(c client) string {
	r.Helper()
	resp, err := c.Do(r.ctx, &message{})
	r.ok(err)
	return resp.GetText()
}

func (r *rig) answers(c client, want string) {
	r.Helper()
	equal(r, "the answer", r.ask(c), want)
}

func (r *rig) comesToAnswer(c client, want string) {
	r.Helper()
	r.eventually("the answer is "+want, func() bool { return r.ask(c) == want })
}

func (r *rig) comesToHave(names ...string) {
	r.Helper()
	r.eventually(fmt.Sprint("the names are ", names), func() bool { return slices.Equal(r.set.Names(), names) })
}

func (r *rig) stats(name string) pluginset.Stats {
	r.Helper()
	all := r.set.Stats()
	i := slices.IndexFunc(all, func(s pluginset.Stats) bool { return s.Name == name })
	if i < 0 {
		r.Fatalf("there are no figures for %s in %+v", name, all)
	}
	return all[i]
}

// occupy opens a stream. The function that it returns ends the stream, which must still work.
func (r *rig) occupy(c client) (finish func()) {
	r.Helper()
	requests, answered, result := make(chan *message, 1), make(chan struct{}, 2), make(chan error, 1)
	requests <- &message{}
	go func() {
		defer close(answered)
		result <- c.Both(r.ctx, func() (*message, error) {
			if req, more := <-requests; more {
				return req, nil
			}
			return nil, io.EOF
		}, func(*message) error {
			answered <- struct{}{}
			return nil
		})
	}()
	<-answered
	return func() {
		r.Helper()
		requests <- &message{}
		close(requests)
		r.ok(<-result)
	}
}

// load calls a plugin in a loop, and fails the test if a call fails, until the function that it returns is called.
func (r *rig) load(c client) (stop func()) {
	done, cancel := context.WithCancel(r.ctx)
	var callers sync.WaitGroup
	callers.Go(func() {
		for done.Err() == nil {
			if _, err := c.Do(r.ctx, &message{}); err != nil {
				r.Errorf("a call under load failed: %v", err)
				return
			}
		}
	})
	stop = func() {
		cancel()
		callers.Wait()
	}
	r.Cleanup(stop)
	return stop
}

// eventually polls, for what the set offers no event for.
func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !holds(); <-time.After(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) is(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Fatalf("the error is %v, want %v", err, target)
	}
}

func (r *rig) says(err error, words string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		r.Fatalf("the error is %v, want one that says %q", err, words)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }
