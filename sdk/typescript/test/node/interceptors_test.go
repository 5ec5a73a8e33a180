//go:build unix

package node

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// intercepted makes a call to intercepted.ts, and returns what the plugin's interceptors saw.
func (s *session) intercepted(
	t *testing.T, method pb.CallBack_Method, do string, steps ...*pb.Step,
) (events string, results []*pb.Result, err error) {
	var trailer metadata.MD
	ctx := metadata.AppendToOutgoingContext(t.Context(), "x-do", do)
	ctx = goplugin.ContextWithCallOptions(ctx, grpc.Trailer(&trailer))
	err = behaviour.Call(ctx, s.actor, method, []*pb.Script{script.Of(steps...)}, func(result *pb.Result) error {
		results = append(results, result)
		return nil
	})
	return strings.Join(trailer.Get("x-events"), ""), results, err
}

func testInterceptors(t *testing.T, path string) {
	host := behaviour.Actor{Peer: goplugin.Caller, Logger: slog.Default}
	s := launch(t, path, goplugin.WithHostServices(behaviourv1plugin.BindActor(host)))
	for _, kind := range []struct {
		method         pb.CallBack_Method
		name, response string
	}{
		{script.Unary, "Unary", "Transcript"},
		{script.ServerStream, "ServerStream", "Result"},
		{script.ClientStream, "ClientStream", "Transcript"},
		{script.BidiStream, "BidiStream", "Result"},
	} {
		began := fmt.Sprintf("server:%[1]s server>Script client:%[1]s", kind.name)
		// A stream's response passes both interceptors while both calls are under way.
		answered, thrown := "client<Result server<Result client:OK", "client<Result server<Result client:OK"
		if kind.response == "Transcript" {
			answered, thrown = "client<Transcript client:OK server<Transcript", "client<Transcript client:OK"
		}
		check := func(do string, wantCode codes.Code, wantEvents string, steps ...*pb.Step) []*pb.Result {
			t.Helper()
			events, results, err := s.intercepted(t, kind.method, do, steps...)
			if status.Code(err) != wantCode || events != wantEvents {
				t.Errorf("%s, %s: %v after\n%s\nwant %v after\n%s", kind.name, do, err, events, wantCode, wantEvents)
			}
			return results
		}
		results := check("answer", codes.OK, began+" client>Script "+answered+" server:OK", script.Describe())
		if got := fmt.Sprint(results); !strings.Contains(got, "x-added") {
			t.Errorf("%s: the host saw %s, want the metadata that the interceptor added", kind.name, got)
		}
		check("throw", codes.NotFound, began+" client>Script "+thrown+" server:NoRow", script.Echo(""))
		check("pass-on", codes.Aborted, began+" client>Script client:ABORTED server:ABORTED", script.Fail(codes.Aborted, ""))
		check("refuse-server", codes.PermissionDenied, "server:"+kind.name)
		check("refuse-client", codes.PermissionDenied, began+" server:PERMISSION_DENIED")
		if kind.response == "Result" {
			left := began + " client>Script client<Result server<Result client:CANCELLED server:OK"
			check("break", codes.OK, left, script.Echo(""), script.Hang())
		}
	}
}
