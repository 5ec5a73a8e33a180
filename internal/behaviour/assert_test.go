//go:build unix

package behaviour_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%.2000v", err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.200v, want %.200v", what, got, want)
	}
}

func equalLists(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %.100q, want %.100q", what, got[:min(20, len(got))], want[:min(20, len(want))])
	}
}

func equalMessages(t *testing.T, what string, got, want proto.Message) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Errorf("%s: got {%v}, want {%v}", what, got, want)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %.100q: %.4000s", what, part, text)
		}
	}
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got the error %.300v, want %v", err, target)
	}
}

func wantAs[E error](t *testing.T, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got the error %.300v, want a %T", err, typed)
	}
	return typed
}

func wantCode(t *testing.T, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got the code %v (%.300v), want %v", status.Code(err), err, code)
	}
}

// data returns the data of each result.
func (o outcome) data() (all []string) {
	for _, result := range o.results {
		all = append(all, string(result.GetData()))
	}
	return all
}

// want checks that a call succeeded with these data.
func (o outcome) want(t *testing.T, data ...string) {
	t.Helper()
	must(t, o.err)
	equalLists(t, "results", o.data(), data...)
}

// only returns the one result of a call that succeeded.
func (o outcome) only(t *testing.T) *pb.Result {
	t.Helper()
	if must(t, o.err); len(o.results) != 1 {
		t.Fatalf("got %d results, want 1", len(o.results))
	}
	return o.results[0]
}

func background[T any](work func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- work() }()
	return done
}

func await[T any](t *testing.T, what string, event <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-event:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// noise returns bytes in which no chunk can stand in for another.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return string(data)
}
