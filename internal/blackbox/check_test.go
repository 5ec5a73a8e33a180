package blackbox_test

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) is(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Fatalf("got error %v, want %v", err, target)
	}
}

func (r *rig) says(err error, words string) {
	r.Helper()
	if err == nil {
		r.Fatalf("got no error, want %q", words)
	}
	r.contains(err.Error(), words)
}

func (r *rig) contains(text, words string) {
	r.Helper()
	if !strings.Contains(text, words) {
		r.Fatalf("want %q in:\n%.2000s", words, text)
	}
}

func as[E error](r *rig, err error) E {
	r.Helper()
	target, ok := errors.AsType[E](err)
	if !ok {
		r.Fatalf("got error %v (%T), want a %T", err, err, target)
	}
	return target
}

func (r *rig) isNot(err, target error) {
	r.Helper()
	if errors.Is(err, target) {
		r.Fatalf("got error %v, want an error that does not match %v", err, target)
	}
}

func (r *rig) lacks(text, words string) {
	r.Helper()
	if strings.Contains(text, words) {
		r.Fatalf("do not want %q in:\n%.2000s", words, text)
	}
}

func (r *rig) endsWith(text, words string) {
	r.Helper()
	if !strings.HasSuffix(text, words) {
		r.Fatalf("want %q at the end of:\n%s", words, text[max(0, len(text)-2000):])
	}
}

// check is for a condition that no other helper expresses. The message says what went wrong.
func (r *rig) check(holds bool, format string, args ...any) {
	r.Helper()
	if !holds {
		r.Fatalf(format, args...)
	}
}

// equal quotes the line that called it when it fails, so that the failure says what was compared.
func equal[T comparable](r *rig, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s\n got: %v\nwant: %v", callingLine(), got, want)
	}
}

// callingLine returns the source line that called the caller of callingLine.
func callingLine() string {
	_, file, line, _ := runtime.Caller(2)
	source, _ := os.ReadFile(filepath.Base(file)) // Tests run in their package's directory.
	if lines := strings.Split(string(source), "\n"); line > 0 && line <= len(lines) {
		return strings.TrimSpace(lines[line-1])
	}
	return "the values differ"
}

func differs[T comparable](r *rig, what string, got, unwanted T) {
	r.Helper()
	r.check(got != unwanted, "%s: got %v, want any other value", what, got)
}

func atLeast[T cmp.Ordered](r *rig, what string, got, limit T) {
	r.Helper()
	r.check(got >= limit, "%s: got %v, want at least %v", what, got, limit)
}

func atMost[T cmp.Ordered](r *rig, what string, got, limit T) {
	r.Helper()
	r.check(got <= limit, "%s: got %v, want at most %v", what, got, limit)
}

func above[T cmp.Ordered](r *rig, what string, got, limit T) {
	r.Helper()
	r.check(got > limit, "%s: got %v, want more than %v", what, got, limit)
}

func below[T cmp.Ordered](r *rig, what string, got, limit T) {
	r.Helper()
	r.check(got < limit, "%s: got %v, want less than %v", what, got, limit)
}
