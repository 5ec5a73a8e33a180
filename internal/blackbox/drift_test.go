package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/tooling/testproto"
)

// Both sides serve Bank, each from its own version of this file.
const bankFile = `syntax = "proto3"; package bank; import "goplugin/v1/handles.proto";
	message Transfer {
		string from = 1; string to = 2; int64 cents = 3; int32 fee = 4; string reply = 5;
		goplugin.v1.ReaderHandle receipt = 6;
	}
	message Note { string text = 1; }
	service Bank {
		rpc Pay(Transfer) returns (Transfer);
		rpc Batch(stream Transfer) returns (stream Transfer);
		rpc Relay(Note) returns (Note);
	}`

var hostsBankFile = sync.OnceValue(func() protoreflect.FileDescriptor { return testproto.Link("bank.proto", bankFile) })

// bank answers a transfer with the transfer that its field "reply" spells out, or else with itself.
type bank struct {
	file protoreflect.FileDescriptor
	paid atomic.Int64
	// share, unless it is nil, makes the receipt of a transfer to "receipt".
	share func(context.Context) (*gopluginpb.ReaderHandle, *goplugin.Lease, error)
}

func (b *bank) parse(name protoreflect.Name, text string) *dynamicpb.Message {
	m := dynamicpb.NewMessage(b.file.Messages().ByName(name))
	must(prototext.Unmarshal([]byte(text), m))
	return m
}

func field(m *dynamicpb.Message, name protoreflect.Name) string {
	return m.Get(m.Descriptor().Fields().ByName(name)).String()
}

func (b *bank) answer(ctx context.Context, decode func(any) error) (any, error) {
	transfer := b.parse("Transfer", "")
	if err := decode(transfer); err != nil {
		return nil, err
	}
	b.paid.Add(1)
	if field(transfer, "to") == "receipt" {
		handle, _, err := b.share(ctx)
		if err != nil {
			return nil, err
		}
		fields := transfer.Descriptor().Fields()
		transfer.Set(fields.Get(fields.Len()-1), protoreflect.ValueOfMessage(handle.ProtoReflect()))
	}
	if reply := field(transfer, "reply"); reply != "" {
		return b.parse("Transfer", reply), nil
	}
	return transfer, nil
}

// pay calls Pay, or Batch with one transfer, and returns the cents and the fee of the answer.
func (b *bank) pay(ctx context.Context, to grpc.ClientConnInterface, method, text string) (string, error) {
	req, resp := b.parse("Transfer", text), b.parse("Transfer", "")
	result := func(err error) (string, error) { return field(resp, "cents") + " " + field(resp, "fee"), err }
	if method == "Pay" {
		return result(to.Invoke(ctx, "/bank.Bank/Pay", req, resp))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := to.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/bank.Bank/Batch")
	if err != nil {
		return "", err
	}
	if err := stream.SendMsg(req); err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	return result(stream.RecvMsg(resp))
}

// relay has the plugin make a payment to the host. The note is the method, a space and the transfer.
func (b *bank) relay(ctx context.Context, decode func(any) error) (any, error) {
	note := b.parse("Note", "")
	if err := decode(note); err != nil {
		return nil, err
	}
	method, text, _ := strings.Cut(field(note, "text"), " ")
	got, err := b.pay(ctx, goplugin.Host(ctx), method, text)
	return b.parse("Note", fmt.Sprintf("text: %q", got)), err
}

func (b *bank) binding() goplugin.Binding {
	type interceptor = grpc.UnaryServerInterceptor
	pay := func(_ any, ctx context.Context, decode func(any) error, _ interceptor) (any, error) {
		return b.answer(ctx, decode)
	}
	relay := func(_ any, ctx context.Context, decode func(any) error, _ interceptor) (any, error) {
		return b.relay(ctx, decode)
	}
	batch := func(_ any, stream grpc.ServerStream) error {
		resp, err := b.answer(stream.Context(), stream.RecvMsg)
		if err != nil {
			return err
		}
		return stream.SendMsg(resp)
	}
	return goplugin.BindGRPC(func(registrar grpc.ServiceRegistrar) {
		registrar.RegisterService(&grpc.ServiceDesc{
			ServiceName: "bank.Bank",
			Methods:     []grpc.MethodDesc{{MethodName: "Pay", Handler: pay}, {MethodName: "Relay", Handler: relay}},
			Streams:     []grpc.StreamDesc{{StreamName: "Batch", Handler: batch, ClientStreams: true, ServerStreams: true}},
		}, b)
	})
}

func init() {
	moreTraits["bank"] = func(*probe) []goplugin.ServeOption {
		old, edited, _ := strings.Cut(os.Getenv(driftVariable), "=>")
		file := testproto.Link("bank.proto", strings.Replace(bankFile, old, edited, 1))
		share := func(ctx context.Context) (*gopluginpb.ReaderHandle, *goplugin.Lease, error) {
			return goplugin.ShareReader(ctx, goplugin.Host(ctx), strings.NewReader(""))
		}
		return []goplugin.ServeOption{(&bank{file: file, share: share}).binding()}
	}
}

// launchBank returns the host's bank, and functions that pay from the host and from the plugin.
func (r *rig) launchBank(
	edit string, opts ...goplugin.LaunchOption,
) (host *bank, down, up func(method, text string) (string, error)) {
	host = &bank{file: hostsBankFile()}
	opts = append(opts, goplugin.WithEnv(driftVariable+"="+edit), goplugin.WithHostServices(host.binding()))
	client, plugin := r.launch("bank", opts...)
	host.share = func(ctx context.Context) (*gopluginpb.ReaderHandle, *goplugin.Lease, error) {
		return goplugin.ShareReader(ctx, plugin, strings.NewReader(""))
	}
	r.do(client, &message{})
	down = func(method, text string) (string, error) { return host.pay(r.ctx, plugin, method, text) }
	up = func(method, text string) (string, error) {
		reply := host.parse("Note", "")
		err := plugin.Invoke(r.ctx, "/bank.Bank/Relay", host.parse("Note", fmt.Sprintf("text: %q", method+" "+text)), reply)
		return field(reply, "text"), err
	}
	return host, down, up
}

func (r *rig) conflicts(err error, words string) {
	r.Helper()
	r.contains(strings.Join(as[*goplugin.SchemaError](r, err).Conflicts, "\n"), words)
	equal(r, status.Code(err), codes.FailedPrecondition)
}

func TestCallsWhoseMessagesConflictFail(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		host, down, up := r.launchBank("from = 1; string to = 2=>from = 2; string to = 1")
		for _, method := range []string{"Pay", "Batch"} {
			r.conflicts(errOf(down(method, `from: "ada" to: "bob"`)), "bank.Transfer.from")
			// The plugin's Relay works, and passes on the error that its own call to the host got.
			r.conflicts(errOf(up(method, `from: "ada" to: "bob"`)), "bank.Transfer.from")
		}
		equal(r, host.paid.Load(), 0)
	})
}

func TestValueThatTheOtherSideCannotHoldFailsItsCall(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		host, down, up := r.launchBank("int64 cents = 3; int32 fee=>int32 cents = 3; int64 fee")
		for _, method := range []string{"Pay", "Batch"} {
			for _, pay := range []func(string, string) (string, error){down, up} {
				got, err := pay(method, "cents: -2147483648 fee: 2147483647")
				r.ok(err)
				equal(r, got, "-2147483648 2147483647")
			}
			r.conflicts(errOf(down(method, "cents: 5000000000")), "Transfer.cents")
			r.conflicts(errOf(down(method, `reply: "fee: 5000000000"`)), "Transfer.fee")
			r.conflicts(errOf(up(method, `reply: "cents: 5000000000"`)), "Transfer.cents")
			before := host.paid.Load()
			r.conflicts(errOf(up(method, "fee: 5000000000")), "Transfer.fee")
			equal(r, host.paid.Load(), before)
		}
	})
}

func TestHandleInAFieldThatItsReceiverLacksEnds(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		stopped := make(chan struct{}, 100)
		onEvent := goplugin.WithEventHandler(func(e goplugin.Event) {
			if e.Kind == goplugin.EventStopped {
				stopped <- struct{}{}
			}
		})
		_, down, up := r.launchBank("receipt = 6=>slip = 7", onEvent, goplugin.WithIdleTimeout(100*time.Millisecond))
		for _, pay := range []func(string, string) (string, error){down, up} {
			r.ok(errOf(pay("Pay", `to: "receipt"`)))
			r.ok(errOf(pay("Batch", `to: "receipt"`)))
			// A handle that has not ended would keep the plugin from stopping as idle.
			select {
			case <-stopped:
			case <-r.ctx.Done():
				r.Fatal("the plugin did not stop as idle")
			}
		}
	})
}
