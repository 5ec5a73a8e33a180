// Package wait has the bounded waits of the runtime: for another process, and for code that a user supplied.
package wait

import (
	"context"
	"errors"
	"time"
)

const (
	// steps is the number of parts in which a timeout is measured.
	steps = 4
	// lateness is how long after its time a timer may fire before this process counts as having been suspended.
	lateness = 100 * time.Millisecond
)

// Closed reports whether done is closed, without waiting.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// For reports whether done is closed within the timeout.
//
// Only the time for which this process runs is counted. After Ctrl-Z, a debugger
// or a paused container, every ordinary timer fires at once, before the process
// has had a chance to read the answer that it was waiting for.
func For(done <-chan struct{}, timeout time.Duration) bool {
	step := timeout / steps
	timer := time.NewTimer(step)
	defer timer.Stop()
	for counted := 0; counted < steps; timer.Reset(step) {
		start := time.Now()
		select {
		case <-done:
			return true
		case <-timer.C:
		}
		if time.Since(start)-step <= max(step/2, lateness) {
			counted++
		}
	}
	return Closed(done)
}

// WithTimeout returns a context that is cancelled with cause after a timeout, as [For] measures it.
func WithTimeout(parent context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		if !For(ctx.Done(), timeout) {
			cancel(cause)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Go runs task on a goroutine, and returns a channel that is closed when the goroutine ends.
func Go(task func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		task()
	}()
	return done
}

// ErrGoexit is the error of a user's function that ended its goroutine instead of returning.
var ErrGoexit = errors.New("it called runtime.Goexit, as testing.T's FailNow does, instead of returning")

// farewell is how long a user's function has to return once its context has ended.
const farewell = 250 * time.Millisecond

// Call runs a user's function, and gives up on it soon after ctx has ended. It
// returns [ErrGoexit] if the function ends its goroutine, and passes a panic on to the caller.
func Call(ctx context.Context, function func(context.Context) error) error {
	err, abandoned := ErrGoexit, make(chan struct{})
	panicked := make(chan any)
	done := Go(func() {
		defer func() {
			if value := recover(); value != nil {
				select {
				case panicked <- value:
				case <-abandoned:
					panic(value)
				}
			}
		}()
		err = function(ctx)
	})
	defer close(abandoned)
	select {
	case value := <-panicked:
		panic(value)
	case <-done:
	case <-ctx.Done():
		if !For(done, farewell) {
			return ctx.Err()
		}
	}
	return err
}
