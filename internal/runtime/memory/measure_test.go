package memory_test

import (
	"bytes"
	"math/bits"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func marshal(tb testing.TB, message proto.Message) []byte {
	tb.Helper()
	data, err := proto.Marshal(message)
	must(tb, err)
	return data
}

func measure(data []byte, message proto.Message) (memory.Cost, error) {
	return memory.NewBudget(1<<30).Measure(data, message)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// field encodes a field whose value has a length.
func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// groups puts the contents within groups that are nested to a depth.
func groups(number protowire.Number, depth int, contents []byte) []byte {
	starts := bytes.Repeat(protowire.AppendTag(nil, number, protowire.StartGroupType), depth)
	ends := bytes.Repeat(protowire.AppendTag(nil, number, protowire.EndGroupType), depth)
	return slices.Concat(starts, contents, ends)
}

// nested returns a message that has so many levels.
func nested(levels int) *descriptorpb.DescriptorProto {
	message := new(descriptorpb.DescriptorProto)
	for range levels - 1 {
		message = &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{message}}
	}
	return message
}

func TestCostIsCloseToTheHeap(t *testing.T) {
	const count = 30_000
	entries := map[string]*structpb.Value{}
	var bareKeys []byte
	for i := range count {
		key := string(rune(0x10000 + i))
		entries[key] = structpb.NewBoolValue(true)
		bareKeys = append(bareKeys, field(1, field(1, []byte(key)))...)
	}
	for name, test := range map[string]struct {
		message proto.Message
		data    []byte
	}{
		"empty messages": {new(descriptorpb.FileDescriptorSet), bytes.Repeat(field(1, nil), count)},
		"empty strings":  {new(fieldmaskpb.FieldMask), bytes.Repeat(field(1, nil), count)},
		"packed numbers": {new(descriptorpb.SourceCodeInfo_Location), field(1, make([]byte, 10*count))},
		"single numbers": {new(descriptorpb.SourceCodeInfo_Location), bytes.Repeat([]byte{0x08, 0}, 10*count)},
		"map":            {new(structpb.Struct), marshal(t, &structpb.Struct{Fields: entries})},
		"bare keys":      {new(structpb.Struct), bareKeys},
		"bytes":          {new(wrapperspb.BytesValue), field(1, make([]byte, 40*count))},
		"unknown groups": {new(wrapperspb.BytesValue), groups(9, 50, bytes.Repeat([]byte{0x08, 0}, 10*count))},
	} {
		before := liveHeap()
		must(t, proto.Unmarshal(test.data, test.message))
		actual := liveHeap() - before
		cost, err := measure(test.data, test.message)
		must(t, err)
		const slack = 2 * 64 / bits.UintSize // The estimate assumes words of 64 bits.
		if cost.Bytes < actual*9/10 || cost.Bytes > slack*actual {
			t.Errorf("%s: the estimate is %d bytes, and the heap grew by %d", name, cost.Bytes, actual)
		}
	}
}

func TestCostCoversTheStack(t *testing.T) {
	data := marshal(t, nested(9000))
	cost, err := measure(data, new(descriptorpb.DescriptorProto))
	must(t, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, proto.Unmarshal(data, new(descriptorpb.DescriptorProto)))
	runtime.ReadMemStats(&after)
	grown := int64(after.StackInuse) - int64(before.StackInuse)
	if !cost.IsDeep() || cost.Bytes < grown {
		t.Errorf("the cost is %+v, and the stacks grew by %d bytes", cost, grown)
	}
}

func TestDepthHasProtobufsLimit(t *testing.T) {
	for _, levels := range []int{memory.MaxDepth, memory.MaxDepth + 1} {
		data := marshal(t, nested(levels))
		want := proto.Unmarshal(data, new(descriptorpb.DescriptorProto))
		_, got := measure(data, new(descriptorpb.DescriptorProto))
		if (got == nil) != (want == nil) || got != nil && !strings.Contains(got.Error(), "limit of 10000 levels") {
			t.Errorf("%d levels: got %v, where the decoder gives %v", levels, got, want)
		}
	}
}

// Going over the contents once for each level would take a minute here.
func TestNestedGroupsAreReadOnce(t *testing.T) {
	const nestedType = 3
	data := groups(nestedType, memory.MaxDepth-1, bytes.Repeat([]byte{0x78, 0}, 1<<21))
	// One pass takes milliseconds, and a pass for each level would take minutes.
	stuck := time.AfterFunc(time.Minute, func() { panic("the groups are read once for each level") })
	defer stuck.Stop()
	cost, err := measure(data, new(descriptorpb.DescriptorProto))
	if err != nil || cost.Bytes > 64<<20 {
		t.Errorf("groups in place of a message, which stay unknown: got %+v and the error %v", cost, err)
	}
	_, err = measure(groups(nestedType, memory.MaxDepth, nil), new(descriptorpb.DescriptorProto))
	if err == nil || !memory.IsExceeded(err.Error()) {
		t.Errorf("groups past the limit on depth: got %v, want a refusal", err)
	}
}

// dynamicTree returns a message with no generated code, which holds itself as a group.
func dynamicTree(t *testing.T) proto.Message {
	t.Helper()
	file := new(descriptorpb.FileDescriptorProto)
	must(t, prototext.Unmarshal([]byte(`name: "tree.proto" syntax: "editions" edition: EDITION_2023
		options { features { message_encoding: DELIMITED } }
		message_type { name: "Tree" field { name: "child" number: 1 type: TYPE_MESSAGE type_name: ".Tree" } }`), file))
	descriptor, err := protodesc.NewFile(file, nil)
	must(t, err)
	return dynamicpb.NewMessage(descriptor.Messages().Get(0))
}

func TestDataThatTheDecoderWouldRereadIsRefused(t *testing.T) {
	piece := field(1, []byte{0})
	filler := bytes.Repeat([]byte{0x78, 0}, 10_000)
	for name, test := range map[string]struct {
		message proto.Message
		data    []byte
		refused bool
	}{
		"a list in many pieces": {new(descriptorpb.SourceCodeInfo_Location), bytes.Repeat(piece, 100_000), true},
		"a list in 100 pieces":  {new(descriptorpb.SourceCodeInfo_Location), bytes.Repeat(field(1, filler), 100), false},
		"many lists in 2 pieces": {
			new(descriptorpb.SourceCodeInfo), bytes.Repeat(field(1, slices.Concat(piece, piece)), 100_000), false,
		},
		"a list in messages that are merged": {
			new(descriptorpb.FieldDescriptorProto), bytes.Repeat(field(8, field(19, []byte{1})), 100_000), true,
		},
		"4,000 dynamic groups": {dynamicTree(t), groups(1, 4000, filler), true},
		"100 dynamic groups":   {dynamicTree(t), groups(1, 100, filler), false},
	} {
		_, err := measure(test.data, test.message)
		if (err != nil) != test.refused || err != nil && !strings.Contains(err.Error(), "limit of 100 passes") {
			t.Errorf("%s: got the error %v, want a refusal: %t", name, err, test.refused)
		}
	}
}

func FuzzMeasure(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0x0a, 0}, 8))
	f.Add([]byte{0x0a, 0x02, 0x23, 0x24, 0x0b, 0xff})
	budget := memory.NewBudget(1 << 40)
	f.Fuzz(func(t *testing.T, data []byte) {
		cost, err := budget.Measure(data, new(descriptorpb.FileDescriptorSet))
		size := int64(len(data))
		if err == nil && (cost.Bytes < size || cost.Bytes > (size+1)*4096) {
			t.Errorf("the estimate for %d bytes is %d", size, cost.Bytes)
		}
	})
}

// BenchmarkMeasure shows what measuring adds to decoding, as the ratio of its results.
func BenchmarkMeasure(b *testing.B) {
	data := marshal(b, protodesc.ToFileDescriptorProto(descriptorpb.File_google_protobuf_descriptor_proto))
	budget := memory.NewBudget(1 << 30)
	b.Run("measure", func(b *testing.B) {
		for b.Loop() {
			_, _ = budget.Measure(data, (*descriptorpb.FileDescriptorProto)(nil))
		}
	})
	b.Run("decode", func(b *testing.B) {
		for b.Loop() {
			_ = proto.Unmarshal(data, new(descriptorpb.FileDescriptorProto))
		}
	})
}
