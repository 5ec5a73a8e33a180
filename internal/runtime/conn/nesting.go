package conn

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// inbound is a call that this process is serving, or a hook that it runs for another process.
//
// A call is nested in a process if that process is waiting for it. Say that plugin A
// calls the host, the host calls B, and B calls the host. The last call's inbound has
// B's link, and its outer has A's. A call that the host now makes to A must reach that
// very process, and must not queue behind A's call, or wait for A to finish draining or starting.
type inbound struct {
	link *Link
	// chain is the value of [wire.ChainKey] that came with the call, if there was one.
	chain string
	outer *inbound
	// ended means that nobody waits for the calls that are still made with its context.
	ended atomic.Bool
	// heedsNotice means that the handler has called [Draining].
	heedsNotice atomic.Bool
}

func (c *inbound) end() { c.ended.Store(true) }

type (
	inboundKey struct{}
	hostKey    struct{}
)

// chainOf yields the calls and hooks that are waiting for a call made with ctx, innermost first.
func chainOf(ctx context.Context) iter.Seq[*inbound] {
	return func(yield func(*inbound) bool) {
		call, _ := ctx.Value(inboundKey{}).(*inbound)
		for call != nil && !call.ended.Load() && yield(call) {
			call = call.outer
		}
	}
}

// innermost returns the first of [chainOf] that matches, or nil.
func innermost(ctx context.Context, match func(*inbound) bool) *inbound {
	for call := range chainOf(ctx) {
		if match(call) {
			return call
		}
	}
	return nil
}

func inboundOf(ctx context.Context) *inbound {
	return innermost(ctx, func(*inbound) bool { return true })
}

// IsNested reports whether any process is waiting for a call made with ctx.
func IsNested(ctx context.Context) bool { return inboundOf(ctx) != nil }

// Caller returns the link over which the call that ctx belongs to came, or nil.
func Caller(ctx context.Context) *Link {
	if call, ok := ctx.Value(inboundKey{}).(*inbound); ok {
		return call.link
	}
	return nil
}

// Host returns a plugin's host from the context of a call or of a hook, or nil.
func Host(ctx context.Context) *Peer {
	host, _ := ctx.Value(hostKey{}).(*Peer)
	return host
}

// Nest returns a context whose calls count as nested in the link's process, as a hook's must, until
// end is called.
func (l *Link) Nest(ctx context.Context) (_ context.Context, end func()) {
	hook := &inbound{link: l, outer: inboundOf(ctx)}
	return context.WithValue(ctx, inboundKey{}, hook), hook.end
}

// NestedIn returns the endpoint's link whose process is waiting for a call made with ctx, or nil.
func (e *Endpoint) NestedIn(ctx context.Context) *Link {
	if call := innermost(ctx, func(call *inbound) bool { return call.link.endpoint == e }); call != nil {
		return call.link
	}
	return nil
}

// chains holds the inbound calls on whose behalf calls over one link are in flight.
type chains struct {
	mu    sync.Mutex
	last  uint64
	calls map[string]*inbound
}

func (c *chains) add(call *inbound) (key string, remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		c.calls = map[string]*inbound{}
	}
	c.last++
	key = strconv.FormatUint(c.last, 10)
	c.calls[key] = call
	return key, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, key)
	}
}

func (c *chains) get(key string) *inbound {
	if key == "" {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[key]
}

// markNested adds the metadata that tells the other side how an outgoing call is nested. Call unmark when that call has ended.
func (l *Link) markNested(ctx context.Context) (_ context.Context, unmark func()) {
	unmark = func() {}
	call := inboundOf(ctx)
	if call == nil || l.Hello() == nil {
		return ctx, unmark
	}
	var pairs []string
	if from := innermost(ctx, func(call *inbound) bool { return call.link == l }); from != nil {
		if !l.params.Other.Host {
			pairs = append(pairs, wire.NestedKey, "1")
		}
		if from.chain != "" {
			pairs = append(pairs, wire.WithinKey, from.chain)
		}
	}
	// A callback is known by the link that it arrives on, so a chain needs a key only if other links are in it.
	if call.link != l || call.outer != nil {
		var key string
		key, unmark = l.chains.add(call)
		pairs = append(pairs, wire.ChainKey, key)
	}
	if len(pairs) > 0 {
		ctx = metadata.AppendToOutgoingContext(ctx, pairs...)
	}
	return ctx, unmark
}

// A chain is not enough to keep limits from deadlocking. A foreign plugin does not
// carry it, and two chains can each hold the place that the other needs. So each
// endpoint also knows who is waiting for it, and a call that would close a circle of waiting skips the queue.

// waitOnBehalfOf records, until done is called, that the processes in ctx's chain are waiting for the endpoint's other side.
func (e *Endpoint) waitOnBehalfOf(ctx context.Context) (done func()) {
	waiting := slices.DeleteFunc(endpointsOf(ctx), func(other *Endpoint) bool { return other == e })
	if len(waiting) == 0 {
		return func() {}
	}
	count := func(change int) {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, other := range waiting {
			e.waiters[other] += change
			if e.waiters[other] == 0 {
				delete(e.waiters, other)
			}
		}
	}
	count(1)
	return func() { count(-1) }
}

// isWaitingOn reports whether the endpoint's other side may be waiting, directly or through others, for a call made with ctx.
func (e *Endpoint) isWaitingOn(ctx context.Context) bool {
	for found, i := endpointsOf(ctx), 0; i < len(found); i++ {
		if found[i] == e {
			return true
		}
		found[i].mu.Lock()
		waiters := slices.Collect(maps.Keys(found[i].waiters))
		found[i].mu.Unlock()
		found = append(found, slices.DeleteFunc(waiters, func(w *Endpoint) bool { return slices.Contains(found, w) })...)
	}
	return false
}

// endpointsOf lists each endpoint in ctx's chain once.
func endpointsOf(ctx context.Context) []*Endpoint {
	var endpoints []*Endpoint
	for call := range chainOf(ctx) {
		if !slices.Contains(endpoints, call.link.endpoint) {
			endpoints = append(endpoints, call.link.endpoint)
		}
	}
	return endpoints
}
