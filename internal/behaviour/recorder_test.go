//go:build unix

package behaviour_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// recorder is a log that tests can wait on.
type recorder struct {
	mu      sync.Mutex
	records []slog.Record
	// grown is closed, and replaced, for each record.
	grown chan struct{}
}

func newRecorder() *recorder { return &recorder{grown: make(chan struct{})} }

func (r *recorder) Enabled(context.Context, slog.Level) bool { return true }
func (r *recorder) WithAttrs([]slog.Attr) slog.Handler       { return r }
func (r *recorder) WithGroup(string) slog.Handler            { return r }

func (r *recorder) Handle(_ context.Context, record slog.Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, record.Clone())
	close(r.grown)
	r.grown = make(chan struct{})
	return nil
}

// Write makes a record of each piece of a process's raw output.
func (r *recorder) Write(p []byte) (int, error) {
	return len(p), r.Handle(context.Background(), slog.Record{Message: string(p)})
}

func (r *recorder) snapshot() ([]slog.Record, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.records), r.grown
}

func (r *recorder) String() string {
	var text strings.Builder
	records, _ := r.snapshot()
	for _, record := range records[max(0, len(records)-100):] {
		fmt.Fprintf(&text, "%v %.300q %.300v\n", record.Level, record.Message, attributes(record))
	}
	return text.String()
}

// await returns the first record whose message contains text.
func (r *recorder) await(t *testing.T, text string) slog.Record {
	t.Helper()
	for timeout := time.After(patience); ; {
		records, grown := r.snapshot()
		if i := slices.IndexFunc(records, func(record slog.Record) bool { return strings.Contains(record.Message, text) }); i >= 0 {
			return records[i]
		}
		select {
		case <-grown:
		case <-timeout:
			t.Fatalf("no record has %.100q in:\n%s", text, r)
		}
	}
}

// awaitCount waits until so many messages have a prefix.
func (r *recorder) awaitCount(t *testing.T, prefix string, count int) {
	t.Helper()
	for timeout := time.After(patience); ; {
		_, grown := r.snapshot()
		if len(r.messages(prefix)) >= count {
			return
		}
		select {
		case <-grown:
		case <-timeout:
			t.Fatalf("fewer than %d records begin with %q in:\n%s", count, prefix, r)
		}
	}
}

// messages returns, in order, the messages so far that have a prefix.
func (r *recorder) messages(prefix string) (found []string) {
	records, _ := r.snapshot()
	for _, record := range records {
		if strings.HasPrefix(record.Message, prefix) {
			found = append(found, record.Message)
		}
	}
	return found
}

func attributes(record slog.Record) map[string]string {
	found := map[string]string{}
	for attr := range record.Attrs {
		found[attr.Key] = attr.Value.String()
	}
	return found
}
