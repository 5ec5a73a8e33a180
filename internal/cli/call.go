package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	_ "google.golang.org/genproto/googleapis/rpc/errdetails" // So that the standard details print in full.
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/cli/probe"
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
		Use:   "call BINARY METHOD [JSON...]",
		Short: "Call a plugin's method, with JSON in and out",
		Long: `Call a plugin's method, with JSON in and out.

METHOD is pkg.Service/Method, or as much of its end as is unambiguous. The highest
protocol version that has it is used.

Requests are the JSON arguments or, if there are none, standard input. A stream takes
any number, and prints each response as it comes. With no request, a method that
takes one is sent an empty message.`,
		Example: `  goplugin call bin/greeter Greet '{"name": "Ada"}'
  goplugin call --json ./store acme.store.v2.Store/Put < chunks.jsonl`,
		Args: needArgs(true, "BINARY", "METHOD"),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.call(ctx, &flags, args[0], args[1], args[2:]) }),
	}
	flags.registerHost(cmd)
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "the call's deadline; the default is none")
	cmd.Flags().StringArrayVarP(&flags.headers, "header", "H", nil, "send metadata, as `KEY:VALUE`; repeatable")
	return cmd
}

func (a *app) call(ctx context.Context, flags *callFlags, path, name string, requests []string) error {
	if flags.timeout < 0 {
		return usageError("--timeout %v: want a positive duration, such as 30s", flags.timeout)
	}
	headers := metadata.MD{}
	for _, header := range flags.headers {
		key, value, ok := strings.Cut(header, ":")
		if !ok || key == "" {
			return usageError("--header: want KEY:VALUE")
		}
		headers.Append(strings.TrimSpace(key), strings.TrimSpace(value))
	}
	plugin, err := a.identify(ctx, &flags.targetFlags, path)
	if err != nil {
		return err
	}
	search := methodSearch{name: name}
	for session := range plugin.Sessions(ctx) {
		if session.Err != nil {
			return launchFailure(plugin, session.Err)
		}
		method, err := search.in(ctx, plugin, session)
		if err != nil {
			return err
		}
		if method == nil {
			continue
		}
		schema := plugin.Schema(ctx, session)
		c := &invocation{app: a, conn: session, schema: schema, method: method, timeout: flags.timeout, requests: a.newRequests(requests, method)}
		err = c.run(metadata.NewOutgoingContext(ctx, headers))
		schema.Close()
		return suggestHostReply(plugin, err)
	}
	return search.failure()
}

// invocation is one call. Every kind of method is called as a stream, which is the same on the wire.
type invocation struct {
	*app
	conn     grpc.ClientConnInterface
	schema   probe.Schema
	method   protoreflect.MethodDescriptor
	timeout  time.Duration
	requests *requests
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
	// Nothing waits for this: it may be blocked on a terminal when the call ends.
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
	for count := 1; ; count++ {
		text, err := c.requests.next()
		if errors.Is(err, io.EOF) {
			_ = stream.CloseSend() // It never fails.
			return nil
		}
		if err != nil {
			return usageError("request %d: %w", count, err)
		}
		message, err := c.schema.Decode(c.method.Input(), text)
		if err != nil {
			return usageError("request %d: %w", count, err)
		}
		if stream.SendMsg(message) != nil {
			return nil //nolint:nilerr // See above.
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
			return fmt.Errorf("a response cannot be written as JSON: %w", err)
		}
		if c.printJSON(json.RawMessage(text)); !c.method.IsStreamingServer() {
			break
		}
	}
	return c.writeErr
}

func (c *invocation) explain(err error) error {
	failure := &callError{error: err, code: status.Code(err)}
	if panicked, ok := errors.AsType[*goplugin.PanicError](err); ok {
		failure.error = fmt.Errorf("%w\n%s", err, strings.TrimSpace(panicked.Stack))
	}
	for _, detail := range status.Convert(err).Proto().GetDetails() {
		text, err := protojson.Marshal(detail)
		if err != nil {
			text, err = c.schema.Encode(detail)
		}
		if err != nil {
			text, _ = json.Marshal(map[string]any{"@type": detail.GetTypeUrl(), "value": detail.GetValue()}) // A string and bytes cannot fail.
		}
		failure.details = append(failure.details, text)
	}
	return failure
}

func (e *callError) Unwrap() error { return e.error }
