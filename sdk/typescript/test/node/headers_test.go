//go:build unix

package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// bulkyHost answers each call with the function that the test has sent it.
type bulkyHost struct {
	behaviourv1plugin.UnimplementedActor
	answers chan func(context.Context) error
}

func (h bulkyHost) Unary(ctx context.Context, _ *pb.Script) (*pb.Transcript, error) {
	return new(pb.Transcript), (<-h.answers)(ctx)
}

// Headers that Node cannot decode must fail their own call, and not the others on the connection.
func testLargeHeaders(t *testing.T, path string) {
	host := bulkyHost{answers: make(chan func(context.Context) error)}
	s := launch(t, path, goplugin.WithHostServices(behaviourv1plugin.BindActor(host)))
	callHost := func(answer func(context.Context) error) <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := s.do(t, "forward", new(pb.Script))
			done <- err
		}()
		select {
		case host.answers <- answer:
		case err := <-done:
			t.Fatalf("the plugin's call did not reach the host: %v", err)
		}
		return done
	}
	release := make(chan struct{}, 1)
	defer close(release)
	bystander := callHost(func(context.Context) error { <-release; return nil })

	many := metadata.MD{}
	for i := range 1000 {
		many.Set(fmt.Sprint("key-", i), "value")
	}
	fits, tooLong := strings.Repeat("x", 60<<10), strings.Repeat("x", 300<<10)
	for _, test := range []struct {
		name string
		md   metadata.MD
		want codes.Code
	}{
		{"300 KiB", metadata.Pairs("key", tooLong), codes.Internal},
		{"60 KiB", metadata.Pairs("key", fits), codes.OK},
		{"1,000 keys", many, codes.OK},
	} {
		ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(t.Context(), test.md), patience)
		_, err := s.actor.Unary(ctx, script.Of(script.Echo("ping")))
		cancel()
		if status.Code(err) != test.want {
			t.Fatalf("a call with metadata of %s: %v; want the code %v", test.name, err, test.want)
		}
		err = <-callHost(func(ctx context.Context) error { return grpc.SetTrailer(ctx, test.md) })
		if status.Code(err) != test.want {
			t.Fatalf("a host's trailer of %s: %v; want the code %v", test.name, err, test.want)
		}
	}
	err := <-callHost(func(context.Context) error { return errors.New(tooLong) })
	if status.Code(err) != codes.Unknown || !strings.Contains(err.Error(), "xxx") {
		t.Errorf("a host's error of 300 KiB: %.200v; want its code and the start of its text", err)
	}
	release <- struct{}{}
	if err := <-bystander; err != nil {
		t.Errorf("a call that was in flight meanwhile: %v; want success", err)
	}
}
