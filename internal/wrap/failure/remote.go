package failure

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
)

// remote stands for an error whose type this process cannot make.
type remote struct {
	described Error
	causes    []error
	sentinels []error
	// status is nil unless the error has a gRPC code.
	status error
}

func (r *remote) remote() *remote { return r }

func (r *remote) Error() string { return r.described.Message }

// Is also matches another copy of the same error, as of a sentinel that is not exported.
func (r *remote) Is(target error) bool {
	if other, ok := target.(interface{ remote() *remote }); ok {
		return r.described.Origin != 0 && r.described.Origin == other.remote().described.Origin
	}
	matches := func(sentinel error) bool { return errors.Is(sentinel, target) }
	return slices.ContainsFunc(r.sentinels, matches) || r.status != nil && matches(r.status)
}

// As lets package status find the code, unless an error further down has one of its own.
func (r *remote) As(target any) bool {
	found := func(cause error) bool { return errors.As(cause, target) }
	return r.status != nil && !slices.ContainsFunc(r.causes, found) && found(r.status)
}

// typed returns the error with the optional methods that the original had.
func (r *remote) typed() error {
	switch described := &r.described; {
	case described.Joins:
		return &joined{r}
	case described.Timeout != nil && described.Temporary != nil:
		return &netError{timed{wrapping{r}}}
	case described.Timeout != nil:
		return &timed{wrapping{r}}
	case described.Temporary != nil:
		return &passing{wrapping{r}}
	}
	return &wrapping{r}
}

// base gives the embedded field another name than that of its method.
type base = remote

type joined struct{ *base }

func (e *joined) Unwrap() []error { return e.causes }

type wrapping struct{ *base }

func (e *wrapping) Unwrap() error {
	if len(e.causes) == 0 {
		return nil
	}
	return e.causes[0]
}

type timed struct{ wrapping }

func (e *timed) Timeout() bool { return *e.described.Timeout }

type passing struct{ wrapping }

func (e *passing) Temporary() bool { return *e.described.Temporary }

type netError struct{ timed }

func (e *netError) Temporary() bool { return *e.described.Temporary }

// origins holds the latest errors that this process has sent, and whose types cannot cross. A
// caller often hands an error back to be classified, and the method then expects its own unexported
// sentinel.
var origins originTable

const (
	maxOrigins    = 1024
	maxOriginText = 1 << 10
)

type originTable struct {
	mu sync.Mutex
	// An error that is sent again moves to the recent generation, so one that is in use keeps its
	// number.
	recent, older generation
}

type generation struct {
	numbers map[error]uint64
	errors  map[uint64]error
}

// remember returns an error's number, or 0 if the error is not kept.
func (t *originTable) remember(err error, text string) uint64 {
	if len(text) > maxOriginText || !reflect.ValueOf(err).Comparable() {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if number := t.recent.numbers[err]; number != 0 {
		return number
	}
	number := t.older.numbers[err]
	if number == 0 {
		number = rand.Uint64() | 1
	}
	if t.recent.numbers == nil || len(t.recent.numbers) == maxOrigins {
		t.older, t.recent = t.recent, generation{map[error]uint64{}, map[uint64]error{}}
	}
	t.recent.numbers[err], t.recent.errors[number] = number, err
	return number
}

func (t *originTable) find(number uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.recent.errors[number]; err != nil {
		return err
	}
	return t.older.errors[number]
}
