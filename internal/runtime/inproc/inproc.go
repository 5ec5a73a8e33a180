// Package inproc lets goplugintest ask the runtime to run a plugin on a
// goroutine, without the runtime exporting a way to.
package inproc

import "context"

// Request travels in the context of a launch. O is the runtime's ServeOption.
type Request[O any] struct {
	Options []O
	// Started receives the function that crashes each plugin started for the request.
	Started func(crash func())
}

type key struct{}

// With returns a context whose launch runs in process. A nil request undoes that.
func With[O any](ctx context.Context, request *Request[O]) context.Context {
	return context.WithValue(ctx, key{}, request)
}

// From returns the context's request, or nil.
func From[O any](ctx context.Context) *Request[O] {
	request, _ := ctx.Value(key{}).(*Request[O])
	return request
}
