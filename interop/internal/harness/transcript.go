// Package harness runs real peers for the interop tests, and checks that nothing is left of them.
package harness

import (
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/logs"
)

// patience bounds each wait for an event. Only a failing test uses it up.
const patience = 30 * time.Second

// Transcript collects output that a test can wait for. The zero value is ready.
type Transcript struct {
	mu      sync.Mutex
	text    strings.Builder
	waiters []chan struct{}
}

func (s *Transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, waiter := range s.waiters {
		close(waiter)
	}
	s.waiters = nil
	return s.text.Write(p)
}

func (s *Transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// Logger writes records of every level to the transcript, as text.
func (s *Transcript) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: logs.LevelTrace}))
}

// Await waits for a regular expression to match, and returns its last group, or else the match.
func (s *Transcript) Await(t *testing.T, pattern string) string {
	t.Helper()
	expr, timeout := regexp.MustCompile(pattern), time.After(patience)
	for {
		changed := make(chan struct{})
		s.mu.Lock()
		text := s.text.String()
		s.waiters = append(s.waiters, changed)
		s.mu.Unlock()
		if match := expr.FindStringSubmatch(text); match != nil {
			return match[len(match)-1]
		}
		select {
		case <-changed:
		case <-timeout:
			t.Fatalf("nothing matched %q in:\n%s", pattern, text[max(0, len(text)-8<<10):])
		}
	}
}
