package generator

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A method is the model of one RPC.
type method struct {
	proto *protogen.Method

	Name, WireName, FullName          string
	Kind                              string // as in the runtime's UnaryMethod and CallUnary
	StreamsRequests, StreamsResponses bool
	Response                          string // a Go type
	Signature                         string // parameters and results
	Timeout                           string // a Go expression, or empty
	Doc                               string
}

func (b *builder) buildMethod(f *file, rpc *protogen.Method, claim *claim) *method {
	claim.options.checkKnown(&b.reporter)
	request, response := b.messageType(f, rpc.Input), b.messageType(f, rpc.Output)
	m := &method{
		proto:            rpc,
		Name:             claim.name,
		WireName:         string(rpc.Desc.Name()),
		FullName:         string(rpc.Desc.FullName()),
		StreamsRequests:  rpc.Desc.IsStreamingClient(),
		StreamsResponses: rpc.Desc.IsStreamingServer(),
		Response:         response,
	}
	doc := protoComment(rpc.Comments)

	in, out := "req *"+request, ") (*"+response+", error)"
	if m.StreamsRequests {
		in = "recv func() (*" + request + ", error)"
	}
	if m.StreamsResponses {
		out = ", send func(*" + response + ") error) error"
	}
	m.Signature = "(ctx context.Context, " + in + out

	switch {
	case m.StreamsRequests && m.StreamsResponses:
		m.Kind = "BidiStream"
		doc = append(doc, "recv returns io.EOF after the last message. In a call to another process\nit runs on its own goroutine, and may be read ahead.")
	case m.StreamsRequests:
		m.Kind = "ClientStream"
		doc = append(doc, "recv returns io.EOF after the last message.")
	case m.StreamsResponses:
		m.Kind = "ServerStream"
	default:
		m.Kind = "Unary"
	}

	if timeout := claim.options.timeout(&b.reporter); timeout > 0 {
		f.imports.use(timePackage)
		m.Timeout = durationExpression(timeout)
		doc = append(doc, fmt.Sprintf("A call to another process times out after %v, unless ctx has a deadline.", timeout))
	}
	switch rpc.Desc.Options().(*descriptorpb.MethodOptions).GetIdempotencyLevel() {
	case descriptorpb.MethodOptions_NO_SIDE_EFFECTS:
		doc = append(doc, "It has no side effects, so a call is safe to repeat.")
	case descriptorpb.MethodOptions_IDEMPOTENT:
		doc = append(doc, "It is idempotent, so a call is safe to repeat.")
	}
	doc = append(doc, claim.note())
	if isDeprecated(rpc.Desc) {
		doc = append(doc, deprecationNote(rpc.Desc))
	}
	m.Doc = comment(doc...)
	return m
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
