// Package host is a host in the form of a test binary. Its flags name the plugin, which comes from another build.
package host

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"example.com/user/gen/compatv1"
	"example.com/user/gen/compatv1/compatv1plugin"
	"example.com/user/service"
	"github.com/goplugin/goplugin"
)

var (
	pluginPath      = flag.String("plugin", "", "the plugin to launch")
	replacementPath = flag.String("replacement", "", "the plugin to reload to")
	detailsPath     = flag.String("details", "", "the file of attach details")
	grpcOnlyPath    = flag.String("grpc-only", "", "the plugin that shares no version of the lane with this host")
)

type text = service.Text

// session is one launch of the plugin.
type session struct {
	*testing.T
	ctx     context.Context
	client  compatv1plugin.Peer
	plugin  *goplugin.Plugin
	journal journal
	logs    *lockedBuffer
	// path is the program that runs now.
	path string
	// onLane means that a lane is open, so the next unary call should take it.
	onLane bool
}

func launch(t *testing.T, opts ...goplugin.LaunchOption) *session {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	t.Cleanup(cancel)
	s := &session{T: t, ctx: ctx, journal: make(journal, 100), logs: new(lockedBuffer), path: *pluginPath}
	var err error
	s.client, s.plugin, err = compatv1plugin.LaunchPeer(ctx, *pluginPath, append(opts,
		service.Sentinels,
		goplugin.WithEnv("GORACE=atexit_sleep_ms=0 halt_on_error=1"),
		goplugin.WithLogger(slog.New(slog.NewTextHandler(s.logs, nil))),
		goplugin.WithHostServices(compatv1plugin.BindPeer(&service.Peer{Name: "host"}), compatv1plugin.BindJournal(s.journal)),
	)...)
	s.ok(err)
	t.Cleanup(func() { s.plugin.Close() })
	return s
}

func (s *session) identify() *compatv1.Identity {
	s.Helper()
	identity, err := s.client.Identify(s.ctx, new(text))
	s.ok(err)
	return identity
}

// openLane calls until a call takes the direct lane. With a plugin that can have none, it checks that calls stay on gRPC.
func (s *session) openLane() {
	s.Helper()
	if s.path == *grpcOnlyPath {
		s.onLane = false
		for range 200 {
			equal(s, "a call took a lane", s.identify().GetOnLane(), false)
		}
		return
	}
	const calls = 5000 // A lane starts to open after 16.
	for range calls {
		if s.onLane = s.identify().GetOnLane(); s.onLane {
			return
		}
	}
	s.Fatalf("none of %d calls took the direct lane", calls)
}

// expect waits for the journal's next notes.
func (s *session) expect(notes ...string) {
	s.Helper()
	for _, want := range notes {
		select {
		case got := <-s.journal:
			equal(s, "the plugin's next note", got, want)
		case <-s.ctx.Done():
			s.Fatalf("the plugin never noted %q", want)
		}
	}
}

func (s *session) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func equal[T comparable](s *session, what string, got, want T) {
	s.Helper()
	if got != want {
		s.Fatalf("%s: got %.200s, want %.200s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

type journal chan string

func (j journal) Note(_ context.Context, note *text) (*text, error) {
	j <- note.GetValue()
	return note, nil
}

type lockedBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
