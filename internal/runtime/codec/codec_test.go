package codec

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

func stacksInUse() int64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.StackInuse)
}

func TestDeepRepliesLeaveNoStacksBehind(t *testing.T) {
	deep := new(descriptorpb.DescriptorProto)
	for range 9000 {
		deep = &descriptorpb.DescriptorProto{NestedType: []*descriptorpb.DescriptorProto{deep}}
	}
	data, err := proto.Marshal(deep)
	if err != nil {
		t.Fatal(err)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // Collections shrink stacks, by half each time.
	runtime.GC()                                     // This waits for a collection that is under way.
	host, before := Codec{Budget: memory.NewBudget(256 << 20)}, stacksInUse()
	var decoded sync.WaitGroup
	for range 16 {
		decoded.Add(1)
		go func() {
			reply := new(descriptorpb.DescriptorProto)
			err := host.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data)}, reply)
			if err != nil || len(reply.GetNestedType()) != 1 {
				t.Errorf("the reply has %d fields, and the error is %v", len(reply.GetNestedType()), err)
			}
			decoded.Done()
			<-t.Context().Done()
		}()
	}
	decoded.Wait()
	grown := stacksInUse() - before
	if grown > 24<<20 {
		t.Errorf("16 callers hold %d MiB of stacks, want no more than the last decoder's", grown>>20)
	}
}

func TestRefusedMessageIsNotInspected(t *testing.T) {
	const startGroup = 0x1b
	data := mem.BufferSlice{mem.SliceBuffer(bytes.Repeat([]byte{startGroup}, memory.MaxDepth))}
	into := &Message{Value: new(descriptorpb.DescriptorProto), Inspect: func([]byte) { t.Error("it was inspected") }}
	err := Codec{Budget: memory.NewBudget(256 << 20)}.Unmarshal(data, into)
	if err == nil || !memory.IsExceeded(err.Error()) {
		t.Errorf("a message that is too deep: got %v, want a refusal", err)
	}
}
