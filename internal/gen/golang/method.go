package golang

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// A method is one RPC.
type method struct {
	proto *protogen.Method

	Name, WireName, FullName          string
	Kind                              model.Kind // as in the runtime's UnaryMethod and CallUnary
	StreamsRequests, StreamsResponses bool
	Response                          string // a Go type
	Signature                         string // parameters and results
	Timeout                           string // a Go expression, or empty
	Doc                               string
}

func (b *builder) buildMethod(f *file, rpc *protogen.Method, source *model.Method, claim *model.Claim) *method {
	request, response := b.messageType(f, rpc.Input), b.messageType(f, rpc.Output)
	m := &method{
		proto:            rpc,
		Name:             claim.Name,
		Kind:             source.Kind,
		WireName:         string(rpc.Desc.Name()),
		FullName:         string(rpc.Desc.FullName()),
		StreamsRequests:  rpc.Desc.IsStreamingClient(),
		StreamsResponses: rpc.Desc.IsStreamingServer(),
		Response:         response,
		Signature:        signature(rpc.Desc, request, response),
	}
	doc := slices.Clone(source.Comment)
	switch m.Kind {
	case model.BidiStream:
		doc = append(doc, "recv returns io.EOF after the last message. In a call to another process\nit runs on its own goroutine, and may be read ahead.")
	case model.ClientStream:
		doc = append(doc, "recv returns io.EOF after the last message.")
	}
	if source.Timeout > 0 {
		f.imports.use(timePackage)
		m.Timeout = durationExpression(source.Timeout)
		doc = append(doc, fmt.Sprintf("A call to another process times out after %v, unless ctx has a deadline.", source.Timeout))
	}
	m.Doc = comment(append(doc, source.Idempotency, claim.Note(), deprecation(source.Doc))...)
	return m
}

// signature returns a method's parameters and results, given the Go types of its messages.
func signature(rpc protoreflect.MethodDescriptor, request, response string) string {
	in, out := "req *"+request, ") (*"+response+", error)"
	if rpc.IsStreamingClient() {
		in = "recv func() (*" + request + ", error)"
	}
	if rpc.IsStreamingServer() {
		out = ", send func(*" + response + ") error) error"
	}
	return "(ctx context.Context, " + in + out
}

// durationExpression writes d in the largest unit that keeps it whole.
func durationExpression(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{
		{time.Hour, "Hour"},
		{time.Minute, "Minute"},
		{time.Second, "Second"},
		{time.Millisecond, "Millisecond"},
		{time.Microsecond, "Microsecond"},
	} {
		if d%unit.length == 0 {
			return fmt.Sprintf("%d * time.%s", d/unit.length, unit.name)
		}
	}
	return fmt.Sprintf("%d * time.Nanosecond", d)
}
