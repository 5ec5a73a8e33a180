package wrap_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/handles"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
)

// receive returns a bundle as a host gets it from its plugin.
func receive(t *testing.T, out handles.Bundle, opts ...goplugin.LaunchOption) handles.Bundle {
	t.Helper()
	h, _ := launch(t, func(context.Context, handles.Bundle) (handles.Bundle, error) { return out, nil }, opts...)
	return must(h.Trade(t.Context(), handles.Bundle{}))(t)
}

// crashDuringFirstRow ends the process when trigger ends.
func crashDuringFirstRow(trigger io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		go func() {
			_, _ = io.Copy(io.Discard, trigger)
			os.Exit(3)
		}()
		yield([]byte("first"), nil)
	}
}

func TestCrashWhileTheLoopsBodyRuns(t *testing.T) {
	h, plugin := goplugintest.Launch(t, handlesplugin.HubSpec, goplugintest.Subprocess("hub"), failOnSilent(t))
	trigger, pull := io.Pipe()
	var failures []error
	for _, err := range must(h.Trade(t.Context(), handles.Bundle{Padding: []byte("rows"), Reader: trigger}))(t).Rows {
		if failures = append(failures, err); err == nil {
			_ = pull.Close()
			await(t, "the crash", plugin.Done())
		}
	}
	if len(failures) != 2 || failures[0] != nil || !errors.As(failures[1], new(*goplugin.CrashError)) {
		t.Errorf("the loop got the errors %v, want nil and then a CrashError", failures)
	}
}

func TestIteratorThatIgnoresABreak(t *testing.T) {
	checkGoroutines(t)
	failures, finished := make(chan error, 1), make(chan struct{})
	defer close(finished)
	rows := receive(t, handles.Bundle{Rows: func(yield func([]byte, error) bool) {
		yield(nil, nil)
		yield(nil, nil)
		<-finished
	}}, goplugin.WithCallErrorHandler(func(_ string, err error) { failures <- err })).Rows
	count := 0
	for _, err := range rows {
		equal(t, "the row's error", err, nil)
		count++
		break
	}
	equal(t, "the runs of the loop's body", count, 1)
	if err := await(t, "the handler", failures); !strings.Contains(err.Error(), "went on after yield had returned false") {
		t.Errorf("the handler got %v, want an error about the iterator", err)
	}
}

func TestPanicInTheLoopsBody(t *testing.T) {
	checkGoroutines(t)
	answers := make(chan bool, 1)
	rows := receive(t, handles.Bundle{Rows: func(yield func([]byte, error) bool) { answers <- yield(nil, nil) }}).Rows
	defer func() {
		equal(t, "the recovered value", fmt.Sprint(recover()), "in the body")
		equal(t, "what yield returned to the plugin", await(t, "the iterator", answers), false)
	}()
	for _, err := range rows {
		equal(t, "the row's error", err, nil)
		panic("in the body")
	}
}

func TestValueThatCannotBeYielded(t *testing.T) {
	var got []codes.Code
	for _, err := range receive(t, handles.Bundle{Rows: func(yield func([]byte, error) bool) {
		_ = yield(nil, nil) && yield(make([]byte, 8192), nil) && yield(nil, nil)
	}}, goplugin.WithMaxMessageSize(4096)).Rows {
		got = append(got, status.Code(err))
	}
	equal(t, "the codes of the loop's errors", got, []codes.Code{codes.OK, codes.ResourceExhausted})
}

func TestPredicateIsNotTakenForYield(t *testing.T) {
	var asked []int
	receive(t, handles.Bundle{Prune: func(unwanted func(int) bool) { _ = unwanted(1) || unwanted(2) }}).Prune(func(n int) bool {
		asked = append(asked, n)
		return false
	})
	equal(t, "the predicate's arguments", asked, []int{1, 2})
}
