package conn

import (
	"context"
	"testing"
)

func newTestLink() *Link { return NewEndpoint(Config{}, "plugin").NewLink(LinkParams{}) }

func TestChainStopsAtTheFirstCallThatHasEnded(t *testing.T) {
	a, b := newTestLink(), newTestLink()
	outer, endOuter := a.Nest(t.Context())
	inner, endInner := b.Nest(outer)
	kept := context.WithoutCancel(inner)
	expect := func(when string, wantA, wantB *Link) {
		t.Helper()
		if a.endpoint.NestedIn(kept) != wantA || b.endpoint.NestedIn(kept) != wantB {
			t.Errorf("%s, the context is nested in the wrong processes", when)
		}
	}
	expect("while both run", a, b)
	endOuter()
	expect("after the outer call", nil, b)
	endInner()
	expect("after both", nil, nil)
	if Caller(kept) != b {
		t.Error("background work can no longer find its caller")
	}
}

func TestCircleOfWaitingIsFound(t *testing.T) {
	a, b, c := newTestLink(), newTestLink(), newTestLink()
	inA, _ := a.Nest(t.Context())
	inB, _ := b.Nest(t.Context())
	inC, _ := c.Nest(t.Context())
	defer b.endpoint.waitOnBehalfOf(inA)()
	stop := c.endpoint.waitOnBehalfOf(inB)
	if !a.endpoint.isWaitingOn(inC) {
		t.Error("A waits for B, and B for C, but a call from C to A would queue")
	}
	stop()
	if a.endpoint.isWaitingOn(inC) {
		t.Error("B no longer waits for C, but a call from C to A would skip the queue")
	}
}
