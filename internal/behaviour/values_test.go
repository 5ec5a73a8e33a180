//go:build unix

package behaviour_test

import (
	"math"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// awkwardValues returns a result with the values that some language treats specially.
func awkwardValues(t *testing.T) *pb.Result {
	t.Helper()
	object, err := structpb.NewStruct(map[string]any{
		"__proto__": map[string]any{"admin": true, "__proto__": nil},
		"$typeName": "google.protobuf.Struct",
		"list":      []any{map[string]any{"__proto__": "in a list"}, nil, 0.1},
	})
	must(t, err)
	values := &pb.Values{
		Texts:    map[string]string{"__proto__": "kept", "constructor": "", "": "\x00", "\uFEFF": "\uFEFF😀"},
		Blobs:    map[string][]byte{"__proto__": {0xff}},
		Children: map[string]*pb.Values{"__proto__": {Texts: map[string]string{"__proto__": "inner"}}},
		Object:   object,
		Items:    []*structpb.Value{structpb.NewStructValue(object), structpb.NewNumberValue(math.Inf(-1))},
		Integers: map[int64]uint64{math.MinInt64: math.MaxUint64, 1<<53 + 1: 1<<53 + 1},
		Flags:    map[bool]string{false: "no", true: "yes"},
		Real:     math.Copysign(0, -1),
		Ratio:    proto.Float32(0),
		Label:    wrapperspb.String(""),
		Level:    99,
	}
	unknown := protowire.AppendTag(nil, 1000, protowire.BytesType)
	values.ProtoReflect().SetUnknown(protowire.AppendString(unknown, "from a newer schema"))
	return &pb.Result{Value: &pb.Result_Values{Values: values}}
}

func (p *session) testValues(t *testing.T) {
	want := awkwardValues(t)
	mirror := script.Of(script.Mirror(want))
	own := p.pluginActor(t)
	for name, stepFor := range map[string]func(pb.CallBack_Method) *pb.Step{
		"from_the_plugin":  func(pb.CallBack_Method) *pb.Step { return script.Mirror(want) },
		"through_the_host": func(kind pb.CallBack_Method) *pb.Step { return script.CallBack(kind, mirror) },
		"through_itself":   func(kind pb.CallBack_Method) *pb.Step { return script.CallHandle(own, kind, mirror) },
	} {
		eachKind(t, name, func(t *testing.T, method pb.CallBack_Method) {
			got := p.call(bounded(t), method, script.Of(stepFor(method))).only(t)
			equalMessages(t, "the result", got, want)
			equal(t, "the sign of zero", math.Signbit(got.GetValues().GetReal()), true)
		})
	}
	adders := map[string]func(key, value string) *pb.Step{"header": script.Header, "trailer": script.Trailer}
	for name, add := range adders {
		// Node can send neither, and its HTTP/2 library would end the process for the second.
		for key, values := range map[string][]string{"__proto__": {"a"}, "etag": {"a", "b"}} {
			t.Run("metadata_is_kept_or_the_call_fails/"+name+"/"+key, func(t *testing.T) {
				steps := new(pb.Script)
				for _, value := range values {
					steps.Steps = append(steps.Steps, add(key, value))
				}
				var header, trailer metadata.MD
				ctx := goplugin.ContextWithCallOptions(bounded(t), grpc.Header(&header), grpc.Trailer(&trailer))
				err := p.call(ctx, script.Unary, steps).err
				if err == nil {
					equalLists(t, "the values", append(header[key], trailer[key]...), values...)
					return
				}
				contains(t, "the error", err.Error(), key)
				p.wantServing(t)
			})
		}
		// A handler that passes on the metadata of a call that it has made would send these.
		eachKind(t, "reserved_keys_are_left_out/"+name, func(t *testing.T, method pb.CallBack_Method) {
			steps := script.Of(add("grpc-status", "5"), add("content-type", "x"), add("x-kept", "1"), script.Echo("ok"))
			var header, trailer metadata.MD
			ctx := goplugin.ContextWithCallOptions(bounded(t), grpc.Header(&header), grpc.Trailer(&trailer))
			must(t, p.call(ctx, method, steps).err)
			equalLists(t, "the kept value", append(header["x-kept"], trailer["x-kept"]...), "1")
			equalLists(t, "the reserved value", append(header["grpc-status"], trailer["grpc-status"]...))
		})
	}
	t.Run("a_late_header_fails_the_call", func(t *testing.T) {
		got := p.call(bounded(t), script.ServerStream, script.Of(script.Echo("first"), script.Header("x-late", "1")))
		wantCode(t, got.err, codes.Internal)
	})
}
