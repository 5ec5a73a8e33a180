// Package golden runs the generated code in testdata/golden. It is apart from
// the test that updates those files, which must work when they do not compile.
package golden

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/testdata/golden/inpackage"
	"github.com/goplugin/goplugin/testdata/golden/options/v1/optionsv1plugin"
	"github.com/goplugin/goplugin/testdata/golden/pulumi"
	provider "github.com/goplugin/goplugin/testdata/golden/pulumi/out"
	storev2 "github.com/goplugin/goplugin/testdata/golden/store/v2"
	"github.com/goplugin/goplugin/testdata/golden/store/v2/storev2plugin"
	"github.com/goplugin/goplugin/testdata/golden/terraform"
	"github.com/goplugin/goplugin/testdata/golden/terraform/terraformplugin"
)

const serveVariable = "GOLDEN_SERVE"

// TestMain lets the test binary be the plugin too.
func TestMain(m *testing.M) {
	switch os.Getenv(serveVariable) {
	case "store":
		storev2plugin.ServeStore(store{})
	case "clock":
		optionsv1plugin.ServeClock(clock{})
	case "inpackage":
		inpackage.ServeEcho(echo[inpackage.Note]{})
	case "terraform":
		terraformplugin.ServeProvider(echo[terraform.Note]{})
	case "pulumi":
		provider.ServeProvider(echo[pulumi.Note]{})
	default:
		m.Run()
	}
}

type launcher[T any] func(context.Context, string, ...goplugin.LaunchOption) (T, *goplugin.Plugin, error)

func launch[T any](t *testing.T, name string, start launcher[T]) (T, *goplugin.Plugin) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	client, plugin, err := start(t.Context(), self, goplugin.WithEnv(serveVariable+"="+name))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := plugin.Close(); err != nil {
			t.Error(err)
		}
	})
	return client, plugin
}

type echo[T any] struct{}

func (echo[T]) Ping(_ context.Context, note *T) (*T, error) { return note, nil }

type store struct {
	storev2plugin.UnimplementedStore
}

func (store) Get(_ context.Context, req *storev2.Key) (*storev2.Item, error) {
	return &storev2.Item{Value: new("value of " + req.GetKey())}, nil
}

func (store) List(_ context.Context, req *storev2.Key, send func(*storev2.Item) error) error {
	return errors.Join(send(&storev2.Item{Key: req.GetKey() + "1"}), send(&storev2.Item{Key: req.GetKey() + "2"}))
}

func (s store) Put(ctx context.Context, recv func() (*storev2.Item, error)) (*storev2.Count, error) {
	count := new(storev2.Count)
	return count, s.Sync(ctx, recv, func(*storev2.Key) error {
		count.Count++
		return nil
	})
}

func (store) Sync(_ context.Context, recv func() (*storev2.Item, error), send func(*storev2.Key) error) error {
	for {
		item, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(&storev2.Key{Key: item.GetKey()}); err != nil {
			return err
		}
	}
}

func items(keys ...string) func() (*storev2.Item, error) {
	return func() (*storev2.Item, error) {
		if len(keys) == 0 {
			return nil, io.EOF
		}
		item := &storev2.Item{Key: keys[0]}
		keys = keys[1:]
		return item, nil
	}
}

func TestEveryKindOfRPC(t *testing.T) {
	ctx := t.Context()
	client, plugin := launch(t, "store", storev2plugin.LaunchStore)
	if plugin.Version() != 2 || plugin.PID() == os.Getpid() {
		t.Errorf("got version %d in process %d, want version 2 in a subprocess", plugin.Version(), plugin.PID())
	}
	if item, err := client.Get(ctx, &storev2.Key{Key: "a"}); err != nil || item.GetValue() != "value of a" {
		t.Errorf("Get = %v, %v, want the value of a", item, err)
	}
	var listed, synced []string
	err := client.List(ctx, &storev2.Key{Key: "a"}, func(item *storev2.Item) error {
		listed = append(listed, item.GetKey())
		return nil
	})
	if err != nil || !slices.Equal(listed, []string{"a1", "a2"}) {
		t.Errorf("List = %q, %v, want a1 and a2", listed, err)
	}
	if count, err := client.Put(ctx, items("a", "b", "c")); err != nil || count.GetCount() != 3 {
		t.Errorf("Put = %v, %v, want a count of 3", count, err)
	}

	dispensed, err := storev2plugin.DispenseStore(plugin)
	if err != nil {
		t.Fatal(err)
	}
	err = dispensed.Sync(ctx, items("a", "b"), func(key *storev2.Key) error {
		synced = append(synced, key.GetKey())
		return nil
	})
	if err != nil || !slices.Equal(synced, []string{"a", "b"}) {
		t.Errorf("Sync = %q, %v, want a and b", synced, err)
	}
}

type clock struct {
	optionsv1plugin.UnimplementedClock
}

func (clock) Wait(ctx context.Context, req *wrapperspb.StringValue) (*wrapperspb.StringValue, error) {
	if deadline, _ := ctx.Deadline(); time.Until(deadline) > time.Minute {
		return req, nil
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

func (clock) GetTime(context.Context, *wrapperspb.StringValue) (*wrapperspb.StringValue, error) {
	return wrapperspb.String("noon"), nil
}

func TestOptionsAndRenames(t *testing.T) {
	client, plugin := launch(t, "clock", optionsv1plugin.LaunchClock)
	if plugin.Version() != 0 {
		t.Errorf("got version %d, want the service option's 0", plugin.Version())
	}
	req := wrapperspb.String("")
	if _, err := client.Wait(t.Context(), req); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Wait without a deadline = %v, want its timeout", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	if _, err := client.Wait(ctx, req); err != nil {
		t.Errorf("Wait with a deadline = %v, want the deadline to replace the timeout", err)
	}
	if got, err := client.GetTime(ctx, req); err != nil || got.GetValue() != "noon" {
		t.Errorf("GetTime = %v, %v, want noon", got, err)
	}
	if _, err := client.GetTime_(ctx, req); !errors.Is(err, errors.ErrUnsupported) || status.Code(err) != codes.Unimplemented {
		t.Errorf("GetTime_ = %v, want it to be unimplemented", err)
	}
}

func TestBesideGRPCOutput(t *testing.T) {
	_, plugin := launch(t, "inpackage", inpackage.LaunchEcho)
	if got, err := inpackage.NewEchoClient(plugin).Ping(t.Context(), &inpackage.Note{Text: "hi"}); err != nil || got.GetText() != "hi" {
		t.Errorf("Ping = %v, %v, want hi", got, err)
	}
}

func TestTerraformPreset(t *testing.T) {
	client, plugin := launch(t, "terraform", terraformplugin.LaunchProvider)
	if got, err := client.Ping(t.Context(), &terraform.Note{Text: "hi"}); err != nil || got.GetText() != "hi" || plugin.Version() != 6 {
		t.Errorf("Ping = %v, %v at version %d, want hi at version 6", got, err, plugin.Version())
	}
}

func TestPulumiPreset(t *testing.T) {
	client, _ := launch(t, "pulumi", provider.LaunchProvider)
	if got, err := client.Ping(t.Context(), &pulumi.Note{Text: "hi"}); err != nil || got.GetText() != "hi" {
		t.Errorf("Ping = %v, %v, want hi", got, err)
	}
}
