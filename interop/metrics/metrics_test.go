// Package metrics_test shows a set's figures exported through OpenTelemetry.
package metrics_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/pluginset"
)

// export is the recipe. Pass it a set's Stats method.
func export(meter metric.Meter, stats func() []pluginset.Stats) (metric.Registration, error) {
	calls, err1 := meter.Int64ObservableCounter("plugin.calls")
	active, err2 := meter.Int64ObservableGauge("plugin.calls.active")
	memory, err3 := meter.Int64ObservableGauge("plugin.memory", metric.WithUnit("By"))
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range stats() {
			plugin := metric.WithAttributes(attribute.String("plugin", s.Name))
			o.ObserveInt64(active, int64(s.InFlight+s.Queued), plugin)
			o.ObserveInt64(memory, s.Memory, plugin)
			for outcome, total := range map[string]int64{
				"succeeded": s.Calls.Succeeded, "failed": s.Calls.Failed, "canceled": s.Calls.Canceled,
				"timed out": s.Calls.TimedOut, "crashed": s.Calls.Crashed,
			} {
				o.ObserveInt64(calls, total, plugin, metric.WithAttributes(attribute.String("outcome", outcome)))
			}
		}
		return nil
	}, calls, active, memory)
}

const pluginVariable = "METRICS_TEST_PLUGIN"

type greeter struct{}

func (greeter) Greet(_ context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	if req.GetName() == "" {
		return nil, errors.New("nobody to greet")
	}
	return &greetv1.GreetResponse{}, nil
}

func TestMain(m *testing.M) {
	if os.Getenv(pluginVariable) != "" {
		greetv1plugin.ServeGreeter(greeter{})
		return
	}
	os.Exit(m.Run())
}

func TestFiguresReachOpenTelemetry(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	self, err := os.Executable()
	must(err)
	set, err := pluginset.Open(t.Context(), pluginset.Config[greetv1plugin.Greeter]{
		Finder: discovery.Finder{Overrides: map[string]string{"used": self, "unused": self}},
		Launch: greetv1plugin.LaunchGreeter,
		Options: func(string) []goplugin.LaunchOption {
			return []goplugin.LaunchOption{goplugin.WithEnv(pluginVariable + "=1")}
		},
	})
	must(err)
	defer func() { must(set.Close()) }()
	reader := sdkmetric.NewManualReader()
	_, err = export(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("host"), set.Stats)
	must(err)

	client, err := set.Get(t.Context(), "used")
	must(err)
	for _, name := range []string{"Ada", "Grace", ""} {
		_, _ = client.Greet(t.Context(), &greetv1.GreetRequest{Name: name}) // The metrics show the outcomes.
	}
	var collected metricdata.ResourceMetrics
	must(reader.Collect(t.Context(), &collected))
	got := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		sum, _ := m.Data.(metricdata.Sum[int64])
		gauge, _ := m.Data.(metricdata.Gauge[int64])
		for _, point := range slices.Concat(sum.DataPoints, gauge.DataPoints) {
			got[m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
		}
	}
	for series, want := range map[string]int64{
		"plugin.calls outcome=succeeded,plugin=used": 2, "plugin.calls outcome=failed,plugin=used": 1,
		"plugin.calls.active plugin=used": 0, "plugin.memory plugin=unused": 0,
	} {
		if value, exported := got[series]; !exported || value != want {
			t.Errorf("%s is %d (exported: %t), want %d", series, value, exported, want)
		}
	}
	if memory := got["plugin.memory plugin=used"]; memory < 1<<20 && runtime.GOOS == "linux" {
		t.Errorf("the running plugin's memory is %d bytes, want at least 1 MiB", memory)
	}
}
