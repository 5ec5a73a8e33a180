//go:build unix

package tests

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// spanEcho is a host service that answers each request with the span in its call's metadata.
type spanEcho struct {
	probev1plugin.UnimplementedProbe
}

func (spanEcho) Do(ctx context.Context, req *message) (*message, error) {
	if req.GetOp() == "fail" {
		return nil, status.Error(codes.DataLoss, "failed")
	}
	return &message{Op: req.GetOp(), Text: strings.Join(metadata.ValueFromIncomingContext(ctx, "span"), ",")}, nil
}

func (e spanEcho) Down(ctx context.Context, req *message, send func(*message) error) error {
	reply, err := e.Do(ctx, req)
	if err != nil {
		return err
	}
	return send(reply)
}

func (e spanEcho) Up(ctx context.Context, recv func() (*message, error)) (*message, error) {
	req, err := recv()
	if err != nil {
		return nil, err
	}
	if _, err := recv(); !errors.Is(err, io.EOF) {
		return nil, err
	}
	return e.Do(ctx, req)
}

func (e spanEcho) Both(ctx context.Context, recv func() (*message, error), send func(*message) error) error {
	reply, err := e.Up(ctx, recv)
	if err != nil {
		return err
	}
	return send(reply)
}

// callOnce makes a call of any kind with one request, and returns its last response.
func callOnce(ctx context.Context, probe probev1plugin.Probe, method string, req *message) (*message, error) {
	var reply *message
	keep := func(m *message) error {
		reply = m
		return nil
	}
	sent := false
	next := func() (*message, error) {
		if sent {
			return nil, io.EOF
		}
		sent = true
		return req, nil
	}
	var err error
	switch method {
	case "Do":
		reply, err = probe.Do(ctx, req)
	case "Down":
		err = probe.Down(ctx, req, keep)
	case "Up":
		reply, err = probe.Up(ctx, next)
	case "Both":
		err = probe.Both(ctx, next, keep)
	}
	return reply, err
}

func testInterceptors(t *testing.T, path string, opts ...goplugin.LaunchOption) {
	printed := newOutput()
	probe, plugin, err := probev1plugin.LaunchProbe(bounded(t), path, goplugin.WithOutput(printed, printed),
		goplugin.WithHostServices(probev1plugin.BindProbe(spanEcho{})), goplugin.WithLaunchOptions(opts...))
	must(t, err)
	t.Cleanup(func() { must(t, plugin.Close()) })

	const whole = "server:request client:request client:response server:response"
	for _, method := range []string{"Do", "Down", "Up", "Both"} {
		t.Run(method+"/a trace", func(t *testing.T) {
			ctx := metadata.AppendToOutgoingContext(bounded(t), "span", "host")
			reply, err := callOnce(ctx, probe, method, new(message))
			must(t, err)
			equal(t, "the spans of the host's handler and the plugin's", reply.GetText(), "host>server>client host>server")
			equal(t, "the events", printed.await(t, "saw"), "saw "+whole)
		})
		for _, test := range []struct {
			side, wish, op string
			code           codes.Code
			events         string
		}{
			{"server", "refuse", "", codes.PermissionDenied, "saw server:PERMISSION_DENIED"},
			{"client", "refuse", "", codes.PermissionDenied, "client:PERMISSION_DENIED server:PERMISSION_DENIED"},
			{"server", "map", "raise", codes.NotFound, "server:NOT_FOUND"},
			{"server", "swallow", "explode", codes.Internal, "server:ValueError"},
			{"client", "swallow", "fail", codes.DataLoss, "client:DATA_LOSS server:DATA_LOSS"},
			{"server", "object_to_request", "", codes.InvalidArgument, "server:INVALID_ARGUMENT"},
			{"client", "object_to_request", "", codes.InvalidArgument, "client:INVALID_ARGUMENT"},
			{"server", "object_to_response", "", codes.InvalidArgument, "server:INVALID_ARGUMENT"},
			{"client", "object_to_response", "", codes.InvalidArgument, "client:INVALID_ARGUMENT"},
			{"server", "fail_afterwards", "", codes.Aborted, whole + " server:ABORTED"},
			{"client", "fail_afterwards", "", codes.Aborted, "client:ABORTED server:ABORTED"},
		} {
			t.Run(method+"/"+test.side+"/"+test.wish, func(t *testing.T) {
				ctx := metadata.AppendToOutgoingContext(bounded(t), test.side, test.wish)
				_, err := callOnce(ctx, probe, method, &message{Op: test.op})
				equal(t, "the code", status.Code(err), test.code)
				if line := printed.await(t, "saw"); !strings.Contains(line, test.events) {
					t.Errorf("the interceptors %s; want %s", line, test.events)
				}
			})
		}
	}
	t.Run("a trailer is added after the handler", func(t *testing.T) {
		var trailer metadata.MD
		_, err := probe.Do(goplugin.ContextWithCallOptions(bounded(t), grpc.Trailer(&trailer)), new(message))
		must(t, err)
		equal(t, "the trailer", strings.Join(trailer["method"], ","), "/probe.v1.Probe/Do")
		printed.await(t, "saw")
	})
	t.Run("the handler leaves a stream", func(t *testing.T) {
		_, err := probe.Repeatable(bounded(t), new(message))
		must(t, err)
		const want = "saw server:request client:request client:response client:CANCELLED server:response"
		equal(t, "the events", printed.await(t, "saw"), want)
	})
	t.Run("a shared service", func(t *testing.T) {
		reply, err := probe.Do(bounded(t), &message{Op: "share_service"})
		must(t, err)
		shared, closer, err := goplugin.OpenService(plugin, probev1plugin.ProbeSpec, reply.GetServices()["probe"])
		must(t, err)
		_, err = shared.Do(metadata.AppendToOutgoingContext(bounded(t), "server", "refuse"), new(message))
		equal(t, "the code", status.Code(err), codes.PermissionDenied)
		must(t, closer.Close())
	})
	t.Run("a response that an interceptor withholds has its handles closed", func(t *testing.T) {
		for _, wish := range []string{"object_to_response", "fail_afterwards"} {
			_, err := probe.Do(metadata.AppendToOutgoingContext(bounded(t), "server", wish), &message{Op: "share"})
			equal(t, "whether the call failed", err != nil, true)
			printed.await(t, "the file was closed")
		}
	})
}
