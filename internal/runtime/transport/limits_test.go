package transport_test

import (
	"bytes"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// watchedGzip notes whether two messages were ever inflated at once.
type watchedGzip struct {
	encoding.Compressor
	inflating  atomic.Int32
	overlapped atomic.Bool
}

func (g *watchedGzip) Decompress(compressed io.Reader) (io.Reader, error) {
	inflating := g.inflating.Add(1)
	defer g.inflating.Add(-1)
	if inflating > 1 {
		g.overlapped.Store(true)
	}
	for range 1000 {
		runtime.Gosched()
	}
	return g.Compressor.Decompress(compressed)
}

func TestHostInflatesOneRequestAtATime(t *testing.T) {
	watched := &watchedGzip{Compressor: encoding.GetCompressor(gzip.Name)}
	encoding.RegisterCompressor(watched)
	t.Cleanup(func() { encoding.RegisterCompressor(watched.Compressor) })
	c := connect(t, plaintext, transport.Config{MaxMessage: 64 << 10, Budget: memory.NewBudget(16 << 20)})
	call := func(data []byte, reply *wrapperspb.BytesValue) error {
		return c.Invoke(t.Context(), methodEcho, wrapperspb.Bytes(data), reply, grpc.UseCompressor(gzip.Name))
	}
	var calls sync.WaitGroup
	for range 16 {
		calls.Go(func() {
			err := call(make([]byte, 1<<20), new(wrapperspb.BytesValue))
			equal(t, "the code of a request that inflates past the limit", status.Code(err), codes.ResourceExhausted)
		})
	}
	calls.Wait()
	equal(t, "requests were inflated at once", watched.overlapped.Load(), false)
	sent, reply := randomBytes(1000), new(wrapperspb.BytesValue)
	must(t, call(sent, reply))
	equal(t, "the echo is the same", bytes.Equal(reply.GetValue(), sent), true)
}

// This server stands for a plugin that does not fit its errors to its host's limit.
func TestHostReceivesNoErrorOverItsLimit(t *testing.T) {
	failure, err := status.New(codes.NotFound, "boom").WithDetails(wrapperspb.Bytes(make([]byte, 2<<20)))
	must(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return failure.Err() }))
	listener := listen(t, transport.Place{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	for budget, want := range map[int64]codes.Code{16 << 20: codes.Internal, 1 << 30: codes.NotFound} {
		host := transport.Config{MaxMessage: maxMessage, Budget: memory.NewBudget(budget)}
		client, err := host.NewClient("tcp", listener.Addr().String(), func() {})
		must(t, err)
		err = client.Invoke(t.Context(), methodEcho, new(wrapperspb.BytesValue), new(wrapperspb.BytesValue))
		equal(t, "the code under a budget of "+memory.Format(budget), status.Code(err), want)
		must(t, client.Close())
	}
}
