package memory_test

import (
	"math/rand/v2"
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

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
