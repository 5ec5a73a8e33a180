package blackbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// innerField is the number of the field in which a message holds another.
const innerField = 5

func init() {
	moreOps["deep"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		return deep(int(req.GetNumber())), nil
	}
	moreOps["deep-host"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		return req, goplugin.Host(ctx).Invoke(ctx, "/probe.v1.Probe/Do", deep(int(req.GetNumber())), new(message))
	}
	moreOps["flood-deep"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		request := deep(int(req.GetNumber()))
		var calls errgroup.Group
		for range 200 {
			calls.Go(func() error {
				err := goplugin.Host(ctx).Invoke(ctx, "/probe.v1.Probe/Do", request, new(message))
				if err != nil {
					slog.Info("settled")
				}
				return err
			})
		}
		return req, calls.Wait()
	}
	moreOps["groups"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		starts := bytes.Repeat(protowire.AppendTag(nil, innerField, protowire.StartGroupType), int(req.GetNumber()))
		ends := bytes.Repeat(protowire.AppendTag(nil, innerField, protowire.EndGroupType), int(req.GetNumber()))
		return withWire(slices.Concat(starts, bytes.Repeat([]byte{0x18, 0}, 200_000), ends)), nil
	}
	moreOps["empty-details"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		return nil, withEmptyDetails(int(req.GetNumber()))
	}
	moreOps["bomb-detail"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		failure, err := status.New(codes.NotFound, "boom").WithDetails(bomb(req.GetNumber()))
		must(err)
		return nil, failure.Err()
	}
	moreOps["long-error"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		return nil, fmt.Errorf("%w: %s", errNotFound, strings.Repeat("é", int(req.GetNumber())))
	}
	moreOps["long-metadata"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		ctx = metadata.AppendToOutgoingContext(ctx, "k", strings.Repeat("v", int(req.GetNumber())))
		return req, goplugin.Host(ctx).Invoke(ctx, "/probe.v1.Probe/Do", new(message), new(message))
	}
	moreOps["failing-reader"] = func(_ *probe, ctx context.Context, req *message) (*message, error) {
		reader := iotest.ErrReader(withEmptyDetails(int(req.GetNumber())))
		handle, _, err := goplugin.ShareReader(context.WithoutCancel(ctx), goplugin.Host(ctx), reader)
		return &message{Readers: readers(handle)}, err
	}
}

// withWire returns a message that is sent as these bytes.
func withWire(data []byte) *message {
	m := new(message)
	m.ProtoReflect().SetUnknown(data)
	return m
}

// deep returns a message that its receiver finds to have so many levels.
func deep(levels int) *message {
	var reversed []byte
	for range levels - 1 {
		prefix := protowire.AppendTag(nil, innerField, protowire.BytesType)
		prefix = protowire.AppendVarint(prefix, uint64(len(reversed)))
		slices.Reverse(prefix)
		reversed = append(reversed, prefix...)
	}
	slices.Reverse(reversed)
	return withWire(reversed)
}

// withEmptyDetails returns an error whose details take two bytes each on the wire.
func withEmptyDetails(count int) error {
	failure := status.New(codes.NotFound, "boom").Proto()
	failure.Details = slices.Repeat([]*anypb.Any{{}}, count)
	return status.ErrorProto(failure)
}

func memoryStats() *runtime.MemStats {
	stats := new(runtime.MemStats)
	runtime.ReadMemStats(stats)
	return stats
}

// refused checks that an error is a refusal that names a limit.
func (r *rig) refused(err error, limit string) {
	r.Helper()
	r.says(err, limit)
	equal(r, status.Code(err), codes.ResourceExhausted)
}

func TestDepthHasALimit(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", serving(newProbe()))
		for _, op := range []string{"deep", "deep-host"} {
			r.do(client, &message{Op: op, Number: memory.MaxDepth})
			r.refused(errOf(client.Do(r.ctx, &message{Op: op, Number: memory.MaxDepth + 1})), "limit of 10000 levels")
		}
		above(r, "the bytes kept", len(r.do(client, &message{Op: "groups", Number: 4000}).ProtoReflect().GetUnknown()), 400_000)
		r.refused(errOf(client.Do(r.ctx, &message{Op: "groups", Number: memory.MaxDepth})), "limit of 10000 levels")
	})
}

// copyingHost goes through each request, as a handler does, and then holds on to the call.
type copyingHost struct {
	slowHost
	logs *recorder
}

func (h copyingHost) Do(ctx context.Context, req *message) (*message, error) {
	copied := proto.CloneOf(req)
	slog.New(h.logs).Info("settled")
	_, err := h.slowHost.Do(ctx, copied)
	return new(message), err
}

func TestDeepCallsStayWithinTheBudget(t *testing.T) {
	const budget = 64 << 20
	onEveryCarrier(t, func(r *rig) {
		host := copyingHost{slowHost{resume: make(chan struct{})}, r.logs}
		resume := sync.OnceFunc(func() { close(host.resume) })
		defer resume()
		client, _ := r.launch("", serving(host), goplugin.WithMemoryBudget(budget))
		before := memoryStats().StackInuse
		result := r.background(func() error { return errOf(client.Do(r.ctx, &message{Op: "flood-deep", Number: 9000})) })
		// A call has settled once it is refused or held. Until then, its stack may be growing.
		for range 200 {
			r.logs.await(r, "settled")
		}
		runtime.GC() // Stacks that were outgrown count as in use until a collection ends.
		below(r, "the bytes of all stacks", memoryStats().StackInuse, before+budget)
		resume()
		r.refused(result(), "goplugin.WithMemoryBudget")
	})
}

func TestErrorsStayWithinTheBudget(t *testing.T) {
	const budget = 16 << 20
	onEveryCarrier(t, func(r *rig) {
		client, plugin := r.launch("", goplugin.WithMemoryBudget(budget))
		for count, limit := range map[int64]string{50_000: "limit of 128 KiB", 48_000: "limit of 10000"} {
			before := memoryStats().TotalAlloc
			err := errOf(client.Do(r.ctx, &message{Op: "empty-details", Number: count}))
			r.refused(err, limit)
			r.says(err, "NotFound: boom")
			below(r, "the bytes allocated for an error", memoryStats().TotalAlloc-before, budget)
		}
		err := errOf(client.Do(r.ctx, &message{Op: "empty-details", Number: 10_000}))
		equal(r, len(status.Convert(err).Proto().GetDetails()), 10_000)

		handle := r.do(client, &message{Op: "failing-reader", Number: 66_000}).GetReaders()[0]
		reader, err := goplugin.OpenReader(r.ctx, plugin, handle)
		r.ok(err)
		r.refused(errOf(reader.Read(make([]byte, 1))), "limit of 128 KiB")
		r.ok(reader.Close())
	})
}

func TestDetailThatDecodesToTooMuch(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", goplugin.WithMemoryBudget(1<<20))
		r.refused(errOf(client.Do(r.ctx, &message{Op: "bomb-detail", Number: 64 << 10})), "goplugin.WithMemoryBudget")
		equal(r, len(status.Convert(errOf(client.Do(r.ctx, &message{Op: "bomb-detail", Number: 64}))).Details()), 1)
	})
}

func TestLongErrorIsCutToTheHostsLimit(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", goplugin.WithMemoryBudget(16<<20))
		err := errOf(client.Do(r.ctx, &message{Op: "long-error", Number: 1 << 19}))
		r.is(err, errNotFound)
		above(r, "the length of the text", len(err.Error()), 16<<10)
		below(r, "the length of the text", len(err.Error()), 17<<10)
	})
}

func TestMetadataHasTheBudgetsLimit(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", serving(newProbe()), goplugin.WithMemoryBudget(16<<20))
		r.do(client, &message{Op: "long-metadata", Number: 120 << 10})
		r.says(errOf(client.Do(r.ctx, &message{Op: "long-metadata", Number: 128 << 10})), "131072")
	})
}
