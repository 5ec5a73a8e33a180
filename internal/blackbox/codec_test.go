package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// strictCodec takes only the application's messages, as vtprotobuf's codec does.
type strictCodec struct {
	name      string
	marshal   func(proto.Message) ([]byte, error)
	unmarshal func([]byte, proto.Message) error
}

var codecUses atomic.Int64

func (c strictCodec) Name() string { return c.name }

func (c strictCodec) Marshal(v any) ([]byte, error) {
	codecUses.Add(1)
	if m, ok := v.(*message); ok {
		return c.marshal(m)
	}
	return nil, fmt.Errorf("the codec refuses a %T", v)
}

func (c strictCodec) Unmarshal(data []byte, v any) error {
	if m, ok := v.(*message); ok {
		return c.unmarshal(data, m)
	}
	return fmt.Errorf("the codec refuses a %T", v)
}

func registerCodecs() {
	encoding.RegisterCodec(strictCodec{"proto", proto.Marshal, proto.Unmarshal})
	encoding.RegisterCodec(strictCodec{"json", protojson.Marshal, protojson.Unmarshal})
}

func init() {
	moreTraits["codec"] = func(*probe) []goplugin.ServeOption {
		registerCodecs()
		return []goplugin.ServeOption{goplugin.OnStart(func(context.Context) error { return nil })}
	}
	moreOps["codec-uses"] = func(*probe, context.Context, *message) (*message, error) {
		return &message{Number: codecUses.Load()}, nil
	}
	// A codec is registered for a whole process, so this host has a process of its own.
	programs["codec-host"] = func() {
		hostHasIt, pluginHasIt := strings.Contains(os.Args[1], "host"), strings.Contains(os.Args[1], "plugin")
		traits := ""
		if pluginHasIt {
			traits = "codec"
		}
		if hostHasIt {
			registerCodecs()
		}
		ctx := context.Background()
		client, plugin, err := probev1plugin.LaunchProbe(ctx, os.Args[0], mode(traits), serving(newProbe()), goplugin.WithHealthCheck(time.Millisecond, patience))
		must(err)
		for carried := uint64(0); carried < 20; _, carried = lanesOf(plugin).Stats() {
			handle, _, err := goplugin.ShareReader(ctx, plugin, strings.NewReader("data"))
			must(errors.Join(err, exerciseClient(ctx, client), errOf(client.Do(ctx, callback(&message{Data: make([]byte, 5000)}))),
				errOf(client.Do(ctx, &message{Op: "read", Readers: readers(handle)}))))
		}
		if hostHasIt && pluginHasIt {
			json := goplugin.ContextWithCallOptions(ctx, grpc.CallContentSubtype("json"))
			must(errors.Join(exerciseClient(json, client), errOf(client.Do(json, &message{Text: "as JSON"}))))
		}
		resp, err := client.Do(ctx, &message{Op: "codec-uses"})
		must(errors.Join(err, plugin.Close()))
		fmt.Printf("host=%t plugin=%t", codecUses.Load() > 0, resp.GetNumber() > 0)
	}
}

func TestRegisteredCodec(t *testing.T) {
	for sides, want := range map[string]string{"host": "host=true plugin=false", "plugin": "host=false plugin=true", "host and plugin": "host=true plugin=true"} {
		t.Run(sides, func(t *testing.T) {
			r := newRig(t)
			var stderr strings.Builder
			cmd := exec.CommandContext(r.ctx, self(), sides)
			cmd.Env, cmd.Stderr = append(os.Environ(), modeVariable+"=codec-host"), &stderr
			used, err := cmd.Output()
			r.check(err == nil, "the host failed: %v\n%s", err, &stderr)
			equal(r, string(used), want)
		})
	}
}
