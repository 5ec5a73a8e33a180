package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/user/gen/compatv1/compatv1plugin"
	"github.com/goplugin/goplugin"
)

// CheckStreams makes a call of each streaming kind.
func CheckStreams(ctx context.Context, client compatv1plugin.Peer) error {
	var got []string
	collect := func(text *Text) error {
		got = append(got, text.GetValue())
		return nil
	}
	splitErr := client.Split(ctx, &Text{Value: "a b"}, collect)
	joined, joinErr := client.Join(ctx, texts("c", "d"))
	if err := errors.Join(splitErr, joinErr, collect(joined), client.Upper(ctx, texts("e", "f"), collect)); err != nil {
		return err
	}
	if want := []string{"a", "b", "cd", "E", "F"}; !slices.Equal(got, want) {
		return fmt.Errorf("the streams gave %q, want %q", got, want)
	}
	return nil
}

func texts(values ...string) func() (*Text, error) {
	return func() (*Text, error) {
		if len(values) == 0 {
			return nil, io.EOF
		}
		next := &Text{Value: values[0]}
		values = values[1:]
		return next, nil
	}
}

// CheckErrors checks that sentinels and status codes survive a call.
func CheckErrors(ctx context.Context, client compatv1plugin.Peer) error {
	for kind, want := range map[string]error{"sentinel": ErrMissing, "unsupported": errors.ErrUnsupported} {
		if _, err := client.Fail(ctx, &Text{Value: kind}); !errors.Is(err, want) {
			return fmt.Errorf("Fail(%s) gave %q, which does not match %q", kind, fmt.Sprint(err), want)
		}
	}
	if _, err := client.Fail(ctx, &Text{Value: "status"}); status.Code(err) != codes.NotFound {
		return fmt.Errorf("Fail(status) gave the code %v, want NotFound", status.Code(err))
	}
	return nil
}

// CheckPanic checks that a handler's panic arrives as a PanicError.
func CheckPanic(ctx context.Context, client compatv1plugin.Peer) error {
	_, err := client.Fail(ctx, &Text{Value: "panic"})
	if panicked, ok := errors.AsType[*goplugin.PanicError](err); !ok || !strings.Contains(panicked.Value, "a bug") {
		return fmt.Errorf("Fail(panic) gave %q, want a PanicError with the value \"a bug\"", fmt.Sprint(err))
	}
	return nil
}

// checkHostPanic checks that a host's panic fails the call. How much a host reveals depends on its release.
func checkHostPanic(ctx context.Context, client compatv1plugin.Peer) error {
	_, err := client.Fail(ctx, &Text{Value: "panic"})
	if status.Code(err) != codes.Internal {
		return fmt.Errorf("Fail(panic) gave the code %v, want Internal", status.Code(err))
	}
	return nil
}
