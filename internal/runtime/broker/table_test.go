package broker_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/broker"
)

const owner, firstPeer, secondPeer = 0, 1, 2

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// occupy starts an operation on the entry that lasts until the returned function is called.
func occupy(t *testing.T, entry *broker.Entry[string]) (finish func()) {
	gate := make(chan struct{})
	go entry.Use(t.Context(), func() { <-gate })
	synctest.Wait()
	return func() {
		close(gate)
		synctest.Wait()
	}
}

func TestEntryBelongsToItsFirstUser(t *testing.T) {
	table := broker.NewTable[string]()
	entry, other := table.Add(t.Context(), "a"), table.Add(t.Context(), "b")
	equal(t, "the owner's lookup, which claims nothing", table.Get(entry.ID, owner), entry)
	equal(t, "the first peer's lookup", table.Get(entry.ID, firstPeer), entry)
	equal(t, "the second peer's lookup", table.Get(entry.ID, secondPeer), nil)
	equal(t, "the first peer's next lookup", table.Get(entry.ID, firstPeer), entry)
	equal(t, "the owner's lookup of a claimed entry", table.Get(entry.ID, owner), entry)
	equal(t, "the second peer's lookup of another entry", table.Get(other.ID, secondPeer), other)
}

// A restarted plugin has a new table, in which a handle from the crashed process must find nothing.
func TestTablesDoNotShareIDs(t *testing.T) {
	old, fresh := broker.NewTable[string](), broker.NewTable[string]()
	stale := old.Add(t.Context(), "old")
	fresh.Add(t.Context(), "fresh")
	equal(t, "the lookup of another table's ID", fresh.Get(stale.ID, firstPeer), nil)
	if old.Owner() == 0 || old.Owner() == fresh.Owner() {
		t.Errorf("the tables' owners are %d and %d, want different numbers that are not 0", old.Owner(), fresh.Owner())
	}
}

func TestWaysToEndAnEntry(t *testing.T) {
	for _, way := range []string{"scope", "Release", "End"} {
		t.Run(way, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				table := broker.NewTable[string]()
				scope, cancel := context.WithCancel(t.Context())
				defer cancel()
				entry, bystander := table.Add(scope, "a"), table.Add(t.Context(), "b")
				table.Get(entry.ID, firstPeer)
				switch way {
				case "scope":
					cancel()
				case "Release":
					entry.Release()
				case "End":
					table.End(func(user uint64) bool { return user == firstPeer })
				}
				equal(t, "the lookup of the ended entry", table.Get(entry.ID, firstPeer), nil)
				equal(t, "the entry's context", entry.Context().Err(), context.Canceled)
				equal(t, "Use's result", entry.Use(t.Context(), func() { t.Error("an operation ran on the ended entry") }), false)
				entry.Finish(func() { t.Error("Finish ran its function on the ended entry") })
				synctest.Wait()
				equal(t, "Done is closed", isClosed(entry.Done()), true)
				equal(t, "the lookup of another entry", table.Get(bystander.ID, secondPeer), bystander)
			})
		})
	}
}

func TestOperationsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry := broker.NewTable[string]().Add(t.Context(), "a")
		finish := occupy(t, entry)

		impatient, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		equal(t, "Use's result after its context ended", entry.Use(impatient, func() { t.Error("two operations ran at once") }), false)

		ran := make(chan struct{})
		go entry.Use(t.Context(), func() { close(ran) })
		synctest.Wait()
		equal(t, "the second operation ran during the first", isClosed(ran), false)
		finish()
		equal(t, "the second operation ran after the first", isClosed(ran), true)
	})
}

func TestFinishWaitsForTheOperationUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry := broker.NewTable[string]().Add(t.Context(), "a")
		finish := occupy(t, entry)
		go entry.Use(t.Context(), func() { t.Error("a queued operation ran after Finish") })
		ran := make(chan struct{})
		go entry.Finish(func() { close(ran) })
		synctest.Wait()
		equal(t, "Finish ran its function during an operation", isClosed(ran), false)
		equal(t, "Done is closed during an operation", isClosed(entry.Done()), false)
		finish()
		equal(t, "Finish ran its function after the operation", isClosed(ran), true)
		equal(t, "Done is closed after the operation", isClosed(entry.Done()), true)
	})
}

// Closing a reader may be the only way to end a Read that is blocked on it.
func TestFinishGivesUpOnAStuckOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entry := broker.NewTable[string]().Add(t.Context(), "a")
		unblock, start, runs := occupy(t, entry), time.Now(), 0
		entry.Finish(func() { runs++ })
		equal(t, "how long Finish waited", time.Since(start), time.Second)
		entry.Finish(func() { runs++ })
		equal(t, "the functions that two calls of Finish ran", runs, 1)
		unblock()
	})
}
