package transport_test

import (
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/transport"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestDrainWaitsForCallsAndTheirNestedCalls(t *testing.T) {
	var calls transport.Calls
	equal(t, "a call is admitted", calls.Enter(false), true)
	drained := calls.Drain()
	equal(t, "a new call is admitted while draining", calls.Enter(false), false)
	equal(t, "a nested call is admitted while draining", calls.Enter(true), true)
	calls.Leave()
	equal(t, "drained with a call in flight", isClosed(drained), false)
	calls.Leave()
	equal(t, "drained after the last call", isClosed(drained), true)
	equal(t, "a nested call is admitted once drained", calls.Enter(true), false)
	equal(t, "a second Drain has finished", isClosed(calls.Drain()), true)
}

func TestDrainWithNoCalls(t *testing.T) {
	var calls transport.Calls
	for range 2 {
		equal(t, "a call is admitted before draining", calls.Enter(false), true)
		calls.Leave()
	}
	equal(t, "drained at once", isClosed(calls.Drain()), true)
}
