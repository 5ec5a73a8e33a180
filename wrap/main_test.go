package wrap_test

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
	"github.com/goplugin/goplugin/wrap/testdata/handles/handlesplugin"
	"github.com/goplugin/goplugin/wrap/testdata/values"
	"github.com/goplugin/goplugin/wrap/testdata/values/other"
	"github.com/goplugin/goplugin/wrap/testdata/values/valuesplugin"
)

func TestMain(m *testing.M) {
	goplugintest.Main(m, map[string]func(){
		"mirror":     func() { valuesplugin.ServeMirror(mirror{}) },
		"failing":    func() { exactplugin.ServeSubject(failing) },
		"scripted":   func() { exactplugin.ServeSubject(scripted) },
		"records":    func() { handlesplugin.ServeHub(&hub{trade: tradeRecords}) },
		"ordinary":   serveOrdinarily,
		"incidental": serveIncidental,
		"hub":        func() { handlesplugin.ServeHub(&hub{trade: tradeInSubprocess}) },
	})
}

type mirror struct{}

// Echo looks in its context, which the generated code must let pass: see TestContextValuesCanBeLeftOut.
func (mirror) Echo(ctx context.Context, v values.Value) (values.Value, error) {
	_ = ctx.Value(tenantKey{})
	return v, nil
}

func (mirror) String() string { panic("no name") }
func (mirror) Nothing()       {}

func (mirror) Sys() any                          { return "the plugin's" }
func (mirror) Events(int) (<-chan string, error) { return nil, nil }

//nolint:revive // The context is out of place on purpose.
func (mirror) Fail(n int, _ context.Context, failure error) (int, error) { return n, failure }

func (mirror) Swap(key string, value []int) (other.Pair[string, []int], error) {
	return other.Pair[string, []int]{Key: key, Value: value}, nil
}

func (mirror) Join(prefix string, numbers ...int) (string, int) {
	if prefix == "crash" {
		os.Exit(3)
	}
	return fmt.Sprint(prefix, numbers), len(numbers)
}

// failOnSilent fails the test if the call of a method with no error result fails.
func failOnSilent(t *testing.T) goplugin.LaunchOption {
	return goplugin.WithCallErrorHandler(func(method string, err error) { t.Errorf("%s: %v", method, err) })
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}
