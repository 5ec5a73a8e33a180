package wait_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

func TestWithTimeoutEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, start := errors.New("too slow"), time.Now()
		ctx, cancel := wait.WithTimeout(t.Context(), time.Minute, cause)
		defer cancel()
		<-ctx.Done()
		if took := time.Since(start); took != time.Minute || !errors.Is(context.Cause(ctx), cause) {
			t.Errorf("the context ended after %v with %v, want a minute and %v", took, context.Cause(ctx), cause)
		}
	})
}

func TestCallIsBounded(t *testing.T) {
	errOwn := errors.New("the function's own error")
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		for want, function := range map[error]func(context.Context) error{
			errOwn:                   func(ctx context.Context) error { <-ctx.Done(); return errOwn },
			wait.ErrGoexit:           func(context.Context) error { runtime.Goexit(); return nil },
			context.DeadlineExceeded: func(context.Context) error { <-stuck; return nil },
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := wait.Call(ctx, function); !errors.Is(err, want) {
				t.Errorf("Call returned %v, want %v", err, want)
			}
			cancel()
		}
	})
}

func TestCallPassesAPanicOn(t *testing.T) {
	defer func() {
		if value := recover(); value != "bug" {
			t.Errorf("recovered %v, want the function's panic", value)
		}
	}()
	_ = wait.Call(t.Context(), func(context.Context) error { panic("bug") })
}
