package conform

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// invalidHandle is the name of the sentinel that goplugin.ErrInvalidHandle matches.
const invalidHandle = "goplugin.invalid_handle"

func (c *checker) checkStart(ctx context.Context) Result {
	if !c.greeted.hello.GetNeedsStart() {
		return pass("has no start hook")
	}
	err := c.call(ctx, c.greeted, wire.MethodStart, new(emptypb.Empty), new(emptypb.Empty))
	switch {
	case err == nil:
		return pass("runs its start hooks")
	case c.lacks(ctx, wire.MethodStart, err):
		return fail("Serve "+wire.MethodStart+", or leave needs_start unset.", "its Hello sets needs_start, but it has no Start method")
	}
	return warn("If a hook needs a real host, this is no fault: the check's host services have no methods. Otherwise see --arg and --env.",
		"a start hook failed with %s", describe(err))
}

// lacks reports whether an error means that the method is not there. The code alone cannot tell,
// because a hook passes on the UNIMPLEMENTED of a host service. So the method is sent a request
// that does not decode, which only a method that is there can find fault with.
func (c *checker) lacks(ctx context.Context, method string, err error) bool {
	if status.Code(err) != codes.Unimplemented || len(status.Convert(err).Details()) > 0 {
		return false
	}
	malformed := new(emptypb.Empty)
	malformed.ProtoReflect().SetUnknown(protowire.AppendTag(nil, 1, protowire.BytesType))
	return status.Code(c.call(ctx, c.greeted, method, malformed, new(emptypb.Empty))) == codes.Unimplemented
}

func (c *checker) checkHandles(ctx context.Context) Result {
	const fix = "For a handle that has ended, fail Read and Write with FAILED_PRECONDITION and an ErrorDetail that has the sentinel " +
		invalidHandle + ", and let Close succeed."
	unknown := &wire.HandleRequest{Id: 1 << 62, Size: 1}
	errs := map[string]error{}
	missing := 0
	for _, method := range []string{wire.MethodRead, wire.MethodWrite, wire.MethodClose} {
		errs[method] = c.call(ctx, c.greeted, method, unknown, new(wire.HandleResponse))
		if status.Code(errs[method]) == codes.Unimplemented {
			missing++
		}
	}
	if missing == len(errs) {
		return warn("Serve Read, Write and Close of "+wire.ControlService+". A plugin that only opens the host's handles does not need them.",
			"it cannot share any")
	}
	for _, method := range []string{wire.MethodRead, wire.MethodWrite} {
		_, name := wire.Split(method)
		switch err := errs[method]; {
		case err == nil:
			return fail(fix, "%s succeeded on a handle that was never shared", name)
		case status.Code(err) != codes.FailedPrecondition:
			return fail(fix, "%s failed on an unknown handle with %s", name, describe(err))
		case !hasSentinel(err, invalidHandle):
			return fail(fix, "the error of %s on an unknown handle lacks the sentinel", name)
		}
	}
	if err := errs[wire.MethodClose]; err != nil {
		return fail(fix, "Close failed on an unknown handle with %s", describe(err))
	}
	const randomize = "Choose handle_owner at random in each process, so that a handle from before a restart is seen to be stale."
	other, err := c.admit(ctx, c.usual(), c.host)
	if err != nil {
		return fail(randomize, "a second process failed with %s", describe(err))
	}
	defer other.close()
	if owner := other.hello.GetHandleOwner(); owner != 0 && owner == c.greeted.hello.GetHandleOwner() {
		return fail(randomize, "two processes have the same handle_owner, %d", owner)
	}
	return pass("refuses an unknown one, and each process has its own")
}

// checkAbandon abandons a call that was never made, as a host does when Abandon overtakes its call.
func (c *checker) checkAbandon(ctx context.Context) Result {
	const fix = "Serve " + wire.MethodAbandon + ", and reply once the call's handler has returned, or at once if " +
		"none is running. Serve " + wire.MethodCountHandles + " with the number of handles that have not ended."
	switch err := c.call(ctx, c.greeted, wire.MethodAbandon, &wire.AbandonedCall{Call: 1 << 62}, new(emptypb.Empty)); {
	case status.Code(err) == codes.Unimplemented:
		return warn(fix, "it has no Abandon method, so a handle in a lost response stays open, "+
			"and a handler that outlasts its call does not count against the host's limit")
	case err != nil:
		return fail(fix, "Abandon failed on an unknown call with %s", describe(err))
	}
	switch err := c.call(ctx, c.greeted, wire.MethodCountHandles, new(emptypb.Empty), new(wire.HandleCount)); {
	case status.Code(err) == codes.Unimplemented:
		return warn(fix, "it has no CountHandles method, so a host may stop it as idle while it holds a handle")
	case err != nil:
		return fail(fix, "CountHandles failed with %s", describe(err))
	}
	return pass("lets a host abandon a call, and counts its handles")
}

func (c *checker) checkDraining(ctx context.Context) Result {
	const fix = "Serve " + wire.MethodDrain + ": tell the handlers to finish, reply at once, and keep serving."
	switch err := c.call(ctx, c.greeted, wire.MethodDrain, new(emptypb.Empty), new(emptypb.Empty)); {
	case status.Code(err) == codes.Unimplemented:
		return warn(fix, "it has no Drain method, so an endless stream keeps it running after an upgrade")
	case err != nil:
		return fail(fix, "Drain failed with %s", describe(err))
	}
	return pass("lets a host tell its handlers to finish")
}

func (c *checker) checkStacks(ctx context.Context) Result {
	const fix = "Serve " + wire.MethodStacks + ", with at most the request's size of text."
	const size = 16
	stacks := new(wire.Stacks)
	switch err := c.call(ctx, c.greeted, wire.MethodStacks, &wire.StacksRequest{Size: size}, stacks); {
	case status.Code(err) == codes.Unimplemented:
		return warn(fix, "it has no Stacks method, so an operator cannot see where it is stuck")
	case err != nil:
		return fail(fix, "Stacks failed with %s", describe(err))
	case len(stacks.GetText()) > size:
		return fail(fix, "Stacks gave %d bytes, and was asked for %d", len(stacks.GetText()), size)
	}
	return pass("shows them to a host")
}

func hasSentinel(err error, name string) bool {
	return slices.ContainsFunc(status.Convert(err).Details(), func(detail any) bool {
		own, _ := detail.(*wire.ErrorDetail)
		return slices.Contains(own.GetSentinels(), name)
	})
}

// checkMessages greets the plugin again, as a host that attaches does. Hello is the only call that
// every plugin with the extensions has, so a field that no release knows makes that greeting large.
func (c *checker) checkMessages(ctx context.Context) Result {
	size := min(cmp.Or(c.greeted.hello.GetMaxMessageSize(), hostLimit), hostLimit) / 2
	hello := c.greeting(c.greeted, c.required())
	hello.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.BytesType), make([]byte, size)))
	switch err := c.call(ctx, c.greeted, wire.MethodHello, hello, new(wire.Hello)); {
	case status.Code(err) == codes.ResourceExhausted:
		return fail("Set the gRPC server's limits from "+handshake.EnvMaxMessage+", or give the plugin's own limit in Hello's max_message_size.",
			"it refused one of %d bytes: %s", size, messageOf(err))
	case err != nil:
		return fail("Ignore unknown fields, and take a later Hello as a new host that replaces the old one.", "a second Hello failed with %s", describe(err))
	}
	return pass("takes one of %d bytes, in a second Hello", size)
}
