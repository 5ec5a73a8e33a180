//go:build unix

// Package node tests the TypeScript runtime under a real host, where the behaviour suite does not reach.
package node

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// patience bounds each wait. Only a failing test uses it up.
const patience = time.Minute

// session is a running plugin, and the text of its log.
type session struct {
	*goplugin.Plugin
	actor behaviourv1plugin.Actor

	mu     sync.Mutex
	log    bytes.Buffer
	logged chan struct{}
}

func launch(t *testing.T, path string, opts ...goplugin.LaunchOption) *session {
	t.Helper()
	s := &session{logged: make(chan struct{}, 1)}
	var err error
	s.actor, s.Plugin, err = behaviourv1plugin.LaunchActor(t.Context(), path,
		goplugin.WithLogger(slog.New(slog.NewTextHandler(s, nil))), behaviour.Sentinels, goplugin.WithLaunchOptions(opts...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() }) // Some tests crash the plugin.
	return s
}

func (s *session) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.logged <- struct{}{}:
	default:
	}
	return s.log.Write(p)
}

// awaitLog waits until the log has some text, and returns the whole log.
func (s *session) awaitLog(t *testing.T, want string) string {
	t.Helper()
	for timeout := time.After(patience); ; {
		s.mu.Lock()
		log := s.log.String()
		s.mu.Unlock()
		if strings.Contains(log, want) {
			return log
		}
		select {
		case <-s.logged:
		case <-timeout:
			t.Fatalf("the log lacks %q:\n%s", want, log)
		}
	}
}

// do runs one of the actions in plugin.ts. The argument may be nil.
func (s *session) do(t *testing.T, action string, argument proto.Message) (string, error) {
	t.Helper()
	encoded, err := proto.Marshal(argument)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	transcript, err := s.actor.Unary(ctx, script.Of(script.Echo(action), script.Echo(string(encoded))))
	if err != nil {
		return "", err
	}
	return string(transcript.GetResults()[0].GetData()), nil
}

func (s *session) want(t *testing.T, action string, argument proto.Message, want string) {
	t.Helper()
	if got, err := s.do(t, action, argument); err != nil || got != want {
		t.Fatalf("%s = %q, %v; want %q", action, got, err, want)
	}
}

// fetch runs an action whose result is a handle.
func (s *session) fetch(t *testing.T, action string, handle proto.Message) {
	t.Helper()
	encoded, err := s.do(t, action, nil)
	if err == nil {
		err = proto.Unmarshal([]byte(encoded), handle)
	}
	if err != nil {
		t.Fatalf("%s: %v", action, err)
	}
}

func await[T any](t *testing.T, what string, events <-chan T) T {
	t.Helper()
	select {
	case event := <-events:
		return event
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

// upload returns a stream's requests: one script, and then the error of next.
func upload(first *pb.Script, next func() error) func() (*pb.Script, error) {
	return func() (script *pb.Script, err error) {
		if script, first = first, nil; script == nil {
			err = next()
		}
		return script, err
	}
}
