package wrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handle"
)

// outgoing is the caller's side of one call.
type outgoing struct {
	exchange
	method *method
	// unhold ends a use of the plugin that lasts until the results have been opened. It may be nil.
	unhold func()
}

// roundTrip returns the method's results, its own error among them, or else why the call failed.
func (c *Client) roundTrip(ctx context.Context, m *method, args []reflect.Value) ([]reflect.Value, error) {
	o := &outgoing{method: m}
	l, err := m.layout()
	if err != nil {
		return nil, o.failure(err)
	}
	o.init(m, l, c.peer)
	defer o.release()
	if err := cmp.Or(c.defect, o.checkRelease()); err != nil {
		return nil, o.failure(err)
	}
	o.ctx, o.owns, o.keeps = context.Background(), true, m.keeps
	o.Cancellable = l.KeepsContext() && ctx.Done() != nil
	if m.contextAt >= 0 {
		o.ContextKeys = o.pkg.contextKeys(ctx)
	}
	if c.remote != nil {
		o.origin = c.remote.origin
		o.origin.settle()
	}
	setFields(o.Args, args)
	data, err := o.WriteRequest()
	if len(o.leases) > 0 || o.Cancellable {
		o.origin = newOrigin(o.origin, o.argumentEnder())
		defer o.origin.leave()
	}
	if err != nil {
		return nil, o.failure(err)
	}
	req, err := o.message(m.request(), data)
	if err != nil {
		return nil, o.failure(err)
	}
	reply := o.emptyMessage(m.response())
	results, err := o.receive(reply, o.invoke(ctx, c, req, reply))
	if err != nil {
		return nil, failureWithin(ctx, err)
	}
	o.conclude(ctx, results)
	runtime.KeepAlive(results)
	return results, nil
}

func (o *outgoing) invoke(ctx context.Context, c *Client, req, reply proto.Message) error {
	options := bridge.CallOptions(ctx)
	if c.peer == nil {
		var trailer metadata.MD
		options = append(slices.Clip(options), grpc.Trailer(&trailer))
		err := c.connection.Invoke(ctx, o.method.path, req, reply, options...)
		if err == nil {
			if err := c.checkTrailer(ctx, trailer, o.Signature.IsPlain); err != nil {
				return o.failure(err)
			}
		}
		return fault.Codec{}.Decode(err, fault.Side{}, "")
	}
	return c.peer.Judged(o.judge).Invoke(ctx, o.method.path, req, reply, options...)
}

// judge makes a failure of a response that has an error. It changes none of the arguments, since an
// interceptor may yet refuse the response.
func (o *outgoing) judge(reply any) error {
	if o.Signature.ReturnsHandles && o.unhold == nil {
		o.unhold = o.peer.Endpoint().Activity().Hold()
	}
	data, err := bytesOf(reply)
	if err != nil {
		return err
	}
	if !o.Signature.HasError(data) {
		return nil
	}
	peek := &exchange{Call: o.Call, pkg: o.pkg, peer: o.peer, ctx: o.ctx}
	peek.Side = peek
	return &besideResults{error: peek.PeekError(data)}
}

func (o *outgoing) release() {
	o.Release()
	if o.unhold != nil {
		o.unhold()
	}
}

// receive takes the outcome of the RPC, as the interceptors have left it.
func (o *outgoing) receive(reply proto.Message, outcome error) ([]reflect.Value, error) {
	beside, hasResults := errors.AsType[*besideResults](outcome)
	if outcome != nil && !hasResults {
		o.discard(reply)
		return o.receiveFailure(outcome)
	}
	data, err := bytesOf(reply)
	err = cmp.Or(err, o.checkRelease()) // The call may have started the process, or waited for another.
	if err == nil {
		err = o.ReadResponse(data)
	}
	if err != nil {
		o.discard(reply)
		return nil, o.failure(err)
	}
	results := fieldsOf(o.Results)
	if hasResults && outcome != error(beside) { //nolint:errorlint // This asks whether an interceptor wrapped it.
		setLastError(results, outcome)
	}
	return results, nil
}

// discard closes the values in a response that will not reach the caller.
func (o *outgoing) discard(reply proto.Message) {
	for _, proxy := range o.proxies {
		proxy.client.remote.finish()
	}
	if o.peer != nil {
		handle.Discard(o.peer, reply)
	}
}

// conclude settles what outlasts a call that has results.
func (o *outgoing) conclude(ctx context.Context, results []reflect.Value) {
	own := o.method.errorIn(results)
	if own != nil {
		setLastError(results, ownErrorWithin(ctx, own))
	}
	if o.Cancellable && o.Context.Owner != 0 && o.peer != nil {
		o.origin.follow(ctx, o.peer, o.Context)
	}
	if o.keeps && own == nil && (len(o.leases) > 0 || o.Cancellable) {
		o.origin.isKept = true
	}
}

// failure names the method in an error that arose on this side.
func (o *outgoing) failure(err error) error {
	return fmt.Errorf("%s: %w", fault.MethodName(o.method.path), overLimit(err))
}
