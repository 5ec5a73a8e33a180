package memory_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// TestDecodedSizeIsCloseToTheHeap compares the estimate with what decoding really leaves on the heap.
func TestDecodedSizeIsCloseToTheHeap(t *testing.T) {
	const count = 100_000
	entries := map[string]*structpb.Value{}
	for i := range count {
		entries[string(rune(0x10000+i))] = structpb.NewBoolValue(true)
	}
	for name, message := range map[string]proto.Message{
		"empty messages": &descriptorpb.FileDescriptorSet{File: make([]*descriptorpb.FileDescriptorProto, count)},
		"empty strings":  &fieldmaskpb.FieldMask{Paths: make([]string, count)},
		"packed numbers": &descriptorpb.SourceCodeInfo_Location{Path: make([]int32, 10*count)},
		"map":            &structpb.Struct{Fields: entries},
		"bytes":          wrapperspb.Bytes(make([]byte, 40*count)),
	} {
		data, err := proto.Marshal(message)
		if err != nil {
			t.Fatal(err)
		}
		decoded, before := message.ProtoReflect().New().Interface(), liveHeap()
		if err := proto.Unmarshal(data, decoded); err != nil {
			t.Fatal(err)
		}
		actual, estimate := liveHeap()-before, memory.DecodedSize(data, message.ProtoReflect().Descriptor())
		if estimate < actual*9/10 || estimate > 2*actual {
			t.Errorf("%s: the estimate is %d bytes, and the heap grew by %d", name, estimate, actual)
		}
		runtime.KeepAlive([]any{data, decoded})
	}
}

func FuzzDecodedSize(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0x0a, 0}, 8))
	f.Add([]byte{0x0a, 0x02, 0x23, 0x24, 0x0b, 0xff})
	descriptor := new(descriptorpb.FileDescriptorSet).ProtoReflect().Descriptor()
	f.Fuzz(func(t *testing.T, data []byte) {
		if size := memory.DecodedSize(data, descriptor); size <= 0 || size > int64(len(data)+1)*4096 {
			t.Errorf("the estimate for %d bytes is %d", len(data), size)
		}
	})
}

func TestAccountsReturnAllThatTheyTook(t *testing.T) {
	random, budget := rand.New(rand.NewPCG(1, 0)), memory.NewBudget(1<<20)
	var accounts []*memory.Account
	for budget.Admit(memory.CallCost) {
		accounts = append(accounts, budget.Open(memory.CallCost, nil))
	}
	if len(accounts) != 24 {
		t.Fatalf("the budget admitted %d calls, want three quarters of 32", len(accounts))
	}
	refusals := 0
	for range 10_000 {
		account, size := accounts[random.IntN(len(accounts))], random.Int64N(16<<10)
		if !account.Arrived(size) || !account.Decoding(size/2, size) {
			refusals++
		}
		if budget.Used() > budget.Limit() {
			t.Fatalf("%d bytes are in use, of %d", budget.Used(), budget.Limit())
		}
	}
	held := accounts[0]
	held.Claim()
	for _, account := range accounts {
		account.Ended()
	}
	if refusals == 0 || budget.Used() < memory.CallCost {
		t.Errorf("%d refusals and %d bytes in use, want some of each while a handler runs", refusals, budget.Used())
	}
	if held.Close(); budget.Used() != 0 {
		t.Errorf("%d bytes are in use after every call has ended", budget.Used())
	}
}

func TestPoolDoesNotSpendAHugeBufferOnASmallerMessage(t *testing.T) {
	for _, huge := range []int{32 << 20, 200 << 20} {
		memory.Pool.Put(memory.Pool.Get(huge))
		if buffer := *memory.Pool.Get(2<<20 + 1); len(buffer) != 2<<20+1 || cap(buffer) > 4<<20 {
			t.Errorf("after %d bytes, a buffer for 2 MiB has the length %d and the capacity %d", huge, len(buffer), cap(buffer))
		}
	}
}
