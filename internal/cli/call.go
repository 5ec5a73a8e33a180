package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/plaintext"
)

type callFlags struct {
	targetFlags
	timeout time.Duration
	headers []string
}

// callError is the status that a call ended with.
type callError struct {
	error
	code    codes.Code
	details []json.RawMessage
}

func (a *app) callCommand() *cobra.Command {
	var flags callFlags
	cmd := &cobra.Command{
		Use:   "call BINARY METHOD [JSON...] [METHOD [JSON...]]...",
		Short: "Call a plugin's method, with JSON in and out",
		Long: `Call a plugin's method, with JSON in and out.

METHOD is pkg.Service/Method, or as much of its end as is unambiguous. The highest
protocol version that has it is used.

Requests are the JSON arguments, each of which may be @FILE, or else standard input.
A stream takes any number, or an array, and prints each response as it comes. With no
request, a method that takes one is sent an empty message. An empty argument, file
or pipe is an error.

Another METHOD starts another call to the same process, for a plugin that must be
configured first. The calls are made in order, until one fails. Standard input goes
to the call whose request is -, or else to the last.`,
		Example: `  goplugin call bin/greeter Greet '{"name": "Ada"}'
  goplugin call --json ./store acme.store.v2.Store/Put < chunks.jsonl
  goplugin call ./store Configure @config.json Get '{"key": "a"}'`,
		Args: needArgs(true, "BINARY", "METHOD"),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.call(ctx, &flags, args[0], args[1:]) }),
	}
	flags.registerHost(cmd)
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "each call's deadline; the default is none")
	cmd.Flags().StringArrayVarP(&flags.headers, "header", "H", nil, "send metadata, as `KEY:VALUE`; repeatable")
	return cmd
}

func (a *app) call(ctx context.Context, flags *callFlags, path string, args []string) error {
	if flags.timeout < 0 {
		return usageError("--timeout %v: want a positive duration, such as 30s", flags.timeout)
	}
	headers, err := parseHeaders(flags.headers)
	if err != nil {
		return err
	}
	steps, err := parseSteps(args)
	if err != nil {
		return err
	}
	plugin, err := a.identify(ctx, &flags.targetFlags, path)
	if err != nil {
		return err
	}
	search := methodSearch{steps: steps}
	for session := range plugin.Sessions(ctx) {
		if session.Err != nil {
			return launchFailure(plugin, session.Err)
		}
		methods, err := search.in(ctx, plugin, session)
		if err != nil {
			return err
		}
		if methods != nil {
			shared := invocation{app: a, conn: session, schema: plugin.Schema(ctx, session), logger: plugin.Logger, timeout: flags.timeout}
			return suggestHostReply(plugin, callEach(metadata.NewOutgoingContext(ctx, headers), shared, steps, methods))
		}
	}
	return search.failure()
}

// reservedHeader matches the keys that gRPC keeps for itself, and may drop from a call.
var reservedHeader = regexp.MustCompile(
	`(?i)^(grpc-(timeout|encoding|status|message|message-type)|content-type|user-agent|te)$`)

func parseHeaders(entries []string) (metadata.MD, error) {
	headers := metadata.MD{}
	for _, entry := range entries {
		key, value, ok := strings.Cut(entry, ":")
		key = strings.TrimSpace(key)
		switch {
		case !ok || key == "":
			return nil, usageError("--header: want KEY:VALUE")
		case reservedHeader.MatchString(key):
			return nil, usageError("--header %s: gRPC keeps that key for itself; use another", key)
		}
		headers.Append(key, strings.TrimSpace(value))
	}
	return headers, nil
}

// callEach makes the call of each step in turn, until one fails.
func callEach(ctx context.Context, shared invocation, steps []*step, methods []protoreflect.MethodDescriptor) (err error) {
	blame := func(i int, err error) error {
		if len(steps) == 1 {
			return err
		}
		return fmt.Errorf("call %d, %s: %w", i+1, steps[i].name, err)
	}
	calls := make([]invocation, len(steps))
	for i, s := range steps {
		calls[i] = shared
		calls[i].method = methods[i]
		if calls[i].nextRequest, err = shared.newRequests(s, shared.schema, methods[i]); err != nil {
			return blame(i, err)
		}
	}
	for i, c := range calls {
		if err := c.run(ctx); err != nil {
			return blame(i, err)
		}
	}
	return nil
}

// invocation is one call. Every kind of method is called as a stream, which is the same on the
// wire.
type invocation struct {
	*app
	conn        grpc.ClientConnInterface
	schema      *probe.Schema
	logger      *slog.Logger
	method      protoreflect.MethodDescriptor
	timeout     time.Duration
	nextRequest func() (proto.Message, error)
}

func (c *invocation) run(ctx context.Context) error {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	desc := &grpc.StreamDesc{ClientStreams: c.method.IsStreamingClient(), ServerStreams: c.method.IsStreamingServer()}
	stream, err := c.conn.NewStream(ctx, desc, "/"+methodPath(c.method))
	if err != nil {
		return c.explain(err)
	}
	// Nothing waits for this goroutine, because it may be reading a terminal when the call ends.
	go func() {
		if err := c.send(stream); err != nil {
			cancel(err)
		}
	}()
	err = c.receive(stream)
	if bad, ok := errors.AsType[exitError](context.Cause(ctx)); ok {
		return bad
	}
	return err
}

// send returns only the errors of its input. RecvMsg reports those of the stream.
func (c *invocation) send(stream grpc.ClientStream) error {
	for {
		message, err := c.nextRequest()
		if errors.Is(err, io.EOF) {
			_ = stream.CloseSend() // It never fails.
			return nil
		}
		if err != nil {
			return err
		}
		if stream.SendMsg(message) != nil {
			return nil //nolint:nilerr // RecvMsg reports why the stream has ended.
		}
	}
}

func (c *invocation) receive(stream grpc.ClientStream) error {
	for c.writeErr == nil {
		message := dynamicpb.NewMessage(c.method.Output())
		if err := stream.RecvMsg(message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return c.explain(err)
		}
		text, err := c.schema.Encode(message)
		if err != nil {
			c.logger.Warn("a response has no JSON form, so its bytes are printed", "error", err)
		}
		if c.schema.Misses(message) {
			c.logger.Warn("a response has fields that the schema lacks, and they are not printed")
		}
		c.printJSON(text)
		if err := wrappedError(message); err != nil {
			return c.explain(err)
		}
		if !c.method.IsStreamingServer() {
			break
		}
	}
	return c.writeErr
}

func (c *invocation) explain(err error) error {
	failure := &callError{error: plaintext.Error(err), code: status.Code(err)}
	if _, crashed := errors.AsType[*goplugin.CrashError](err); crashed {
		failure.error = err // Its lines are the runtime's own.
	}
	if panicked, ok := errors.AsType[*goplugin.PanicError](err); ok {
		failure.error = fmt.Errorf("%w\n%s", failure.error, strings.TrimSpace(panicked.Stack))
	}
	for _, detail := range status.Convert(err).Proto().GetDetails() {
		text, _ := c.schema.Encode(detail) // A detail that has no JSON form is shown as bytes.
		failure.details = append(failure.details, text)
	}
	return failure
}

func (e *callError) Unwrap() error { return e.error }
