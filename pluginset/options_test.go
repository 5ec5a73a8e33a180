//go:build unix

package pluginset_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/pluginset"
	"github.com/goplugin/goplugin/sandbox"
)

// openWithOptions opens a set whose Launch function adds an option of its own.
func (r *rig) openWithOptions(own goplugin.LaunchOption, options func(string) []goplugin.LaunchOption) {
	r.Helper()
	logger := slog.New(slog.NewTextHandler(r, nil))
	set, err := pluginset.Open(r.ctx, config{
		Finder:  discovery.Finder{Prefix: prefix, Dirs: []string{r.dir}, Logger: logger},
		Options: options,
		Launch: func(ctx context.Context, path string, opts ...goplugin.LaunchOption) (client, *goplugin.Plugin, error) {
			return probev1plugin.LaunchProbe(ctx, path, append(opts, own, goplugin.WithLogger(logger))...)
		},
	})
	r.ok(err)
	r.set = set
	r.Cleanup(func() { r.ok(set.Close()) })
}

// fixed is a host service with one answer.
type fixed struct {
	probev1plugin.UnimplementedProbe
	text string
}

func (f fixed) Do(context.Context, *message) (*message, error) { return &message{Text: f.text}, nil }

func TestEachFileHasItsOwnOptions(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	var asked atomic.Int32
	var hooked atomic.Value
	r.openWithOptions(goplugin.WithEnv("OWN=kept"), func(string) []goplugin.LaunchOption {
		number := fmt.Sprint(asked.Add(1))
		if number == "3" {
			return []goplugin.LaunchOption{goplugin.WithStartTimeout(-1)}
		}
		return []goplugin.LaunchOption{
			goplugin.WithEnv("ONLY_" + number + "=set"),
			goplugin.WithHostServices(probev1plugin.BindProbe(fixed{text: number})),
			goplugin.WithStartHook(func(context.Context, goplugin.Peer) error {
				hooked.Store(number)
				return nil
			}),
		}
	})
	a := r.get("a")
	expect := func(want string) {
		r.Helper()
		var got []any
		for _, req := range []*message{
			{Op: "env", Text: "ONLY_1"}, {Op: "env", Text: "ONLY_2"}, {Op: "env", Text: "OWN"}, {Op: "callback"},
		} {
			resp, err := a.Do(r.ctx, req)
			r.ok(err)
			got = append(got, resp.GetText())
		}
		equal(r, "what the process was given", fmt.Sprintf("%q", append(got, hooked.Load())), want)
	}
	crash := func() { r.says(errOf(a.Do(r.ctx, &message{Op: "exit"})), "crashed") }
	crash()
	expect(`["set" "" "kept" "1" "1"]`)

	r.put("a", "2.0.0")
	r.ok(r.set.Refresh(r.ctx))
	expect(`["" "set" "kept" "2" "2"]`)

	r.put("a", "3.0.0")
	r.says(r.set.Refresh(r.ctx), "WithStartTimeout")
	r.ok(os.Remove(r.path("a", "3.0.0")))
	r.ok(r.set.Refresh(r.ctx))
	crash()
	expect(`["" "set" "kept" "2" "2"]`)
}

func TestPluginUnderAnOldNameGetsItsOwnGrants(t *testing.T) {
	sandboxtest.Require(t)
	r := newRig(t)
	self, err := os.Executable()
	r.ok(err)
	first, second := filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "second")
	r.write(first, "")
	r.write(second, "")
	r.ok(os.MkdirAll(r.dir, 0o755))
	r.ok(os.Symlink(self, r.path("a", "1.0.0")))
	var grant atomic.Value
	grant.Store(first)
	r.openWithOptions(goplugin.WithEnv(identityVariable+"=confined"), func(string) []goplugin.LaunchOption {
		return []goplugin.LaunchOption{sandbox.With(sandbox.Policy{Read: []string{grant.Load().(string)}})}
	})
	a := r.get("a")
	r.ok(errOf(a.Do(r.ctx, &message{Op: "open", Text: first})))

	r.ok(os.Remove(r.path("a", "1.0.0")))
	r.ok(r.set.Refresh(r.ctx))
	grant.Store(second)
	r.ok(os.Symlink(self, r.path("a", "1.0.0")))
	r.ok(r.set.Refresh(r.ctx))
	r.says(errOf(a.Do(r.ctx, &message{Op: "open", Text: first})), "no such file")
	r.ok(errOf(a.Do(r.ctx, &message{Op: "open", Text: second})))
}

// endless opens a stream that its caller never ends, and returns the way to its error.
func (r *rig) endless(c client) <-chan error {
	answered, ended, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	first := &message{}
	go func() {
		defer close(ended)
		result <- c.Both(r.ctx, func() (*message, error) {
			if req := first; req != nil {
				first = nil
				return req, nil
			}
			<-ended
			return nil, io.EOF
		}, func(*message) error {
			close(answered)
			return nil
		})
	}()
	<-answered
	return result
}

func TestRemovalEndsStreamsAndEveryProcessShows(t *testing.T) {
	r := newRig(t)
	r.put("a", "1.0.0")
	r.open(config{Watch: true}, goplugin.WithGracePeriod(time.Second))
	a := r.get("a")
	replaced, alone := r.endless(a), r.stats("a")
	r.put("a", "2.0.0")
	r.comesToAnswer(a, "a 2.0.0")
	latest, both := r.endless(a), r.stats("a")
	equal(r, "the processes before and after the upgrade", fmt.Sprint(alone.Processes, both.Processes), "1 2")
	if both.Memory < alone.Memory*3/2 {
		t.Errorf("the memory went from %d to %d, want that of two processes", alone.Memory, both.Memory)
	}

	r.ok(os.RemoveAll(r.dir))
	r.ok(r.set.Refresh(r.ctx))
	stats := r.stats("a")
	r.is(stats.Err, discovery.ErrNotFound)
	equal(r, "the state, the processes and the streams", fmt.Sprint(stats.State, stats.Processes, stats.InFlight), "stopping 2 2")
	r.is(<-replaced, goplugin.ErrClosed)
	r.is(<-latest, goplugin.ErrClosed)
	r.eventually("no figures are left", func() bool { return len(r.set.Stats()) == 0 })
	equal(r, "the records of the removal", r.logged("no longer installed"), 1)
}
