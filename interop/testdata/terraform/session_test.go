package terraform_test

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/tfplugin5"
	"github.com/goplugin/goplugin/interop/gen/tfplugin5/tfplugin5plugin"
	"github.com/goplugin/goplugin/interop/gen/tfplugin6"
	"github.com/goplugin/goplugin/interop/gen/tfplugin6/tfplugin6plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// calls is the host's interface to protocols 5 and 6. It uses the messages of protocol 6.
type calls struct {
	schema    func(context.Context, *tfplugin6.GetProviderSchema_Request) (*tfplugin6.GetProviderSchema_Response, error)
	configure func(context.Context, *tfplugin6.ConfigureProvider_Request) (*tfplugin6.ConfigureProvider_Response, error)
	validate  func(context.Context, *tfplugin6.ValidateResourceConfig_Request) (*tfplugin6.ValidateResourceConfig_Response, error)
	plan      func(context.Context, *tfplugin6.PlanResourceChange_Request) (*tfplugin6.PlanResourceChange_Response, error)
	apply     func(context.Context, *tfplugin6.ApplyResourceChange_Request) (*tfplugin6.ApplyResourceChange_Response, error)
	read      func(context.Context, *tfplugin6.ReadResource_Request) (*tfplugin6.ReadResource_Response, error)
}

func protocols() goplugin.Adapters[calls] {
	return goplugin.Adapters[calls]{
		goplugin.Adapt(tfplugin6plugin.ProviderSpec, func(p tfplugin6plugin.Provider, _ *goplugin.Plugin) calls {
			return calls{p.GetProviderSchema, p.ConfigureProvider, p.ValidateResourceConfig, p.PlanResourceChange, p.ApplyResourceChange, p.ReadResource}
		}),
		goplugin.Adapt(tfplugin5plugin.ProviderSpec, func(p tfplugin5plugin.Provider, _ *goplugin.Plugin) (c calls) {
			bridge[tfplugin5.GetProviderSchema_Request](&c.schema, p.GetSchema)
			bridge[tfplugin5.Configure_Request](&c.configure, p.Configure)
			bridge[tfplugin5.ValidateResourceTypeConfig_Request](&c.validate, p.ValidateResourceTypeConfig)
			bridge[tfplugin5.PlanResourceChange_Request](&c.plan, p.PlanResourceChange)
			bridge[tfplugin5.ApplyResourceChange_Request](&c.apply, p.ApplyResourceChange)
			bridge[tfplugin5.ReadResource_Request](&c.read, p.ReadResource)
			return c
		}),
	}
}

type message[T any] interface {
	*T
	proto.Message
}

// bridge adapts a method of protocol 5 to the messages of protocol 6. The fields that these tests use have the same numbers in both.
func bridge[Old, New any, Req5 message[Old], Resp6 message[New], Req6, Resp5 proto.Message](
	to *func(context.Context, Req6) (Resp6, error), from func(context.Context, Req5) (Resp5, error),
) {
	convert := func(from, to proto.Message) error {
		data, err := proto.Marshal(from)
		return errors.Join(err, proto.Unmarshal(data, to))
	}
	*to = func(ctx context.Context, req6 Req6) (Resp6, error) {
		req5, resp6 := Req5(new(Old)), Resp6(new(New))
		if err := convert(req6, req5); err != nil {
			return nil, err
		}
		resp5, err := from(ctx, req5)
		return resp6, errors.Join(err, convert(resp5, resp6))
	}
}

// session takes one type of resource through its life, as Terraform would.
type session struct {
	calls
	typeName   string
	attributes map[string]tftypes.Type
}

// check ends the test unless a call succeeded with no diagnostics.
func check(t *testing.T, resp interface {
	GetDiagnostics() []*tfplugin6.Diagnostic
}, err error) {
	t.Helper()
	if err != nil || len(resp.GetDiagnostics()) > 0 {
		t.Fatalf("%T: %v %v", resp, err, resp.GetDiagnostics())
	}
}

func newSession(t *testing.T, c calls, typeName string) session {
	t.Helper()
	s := session{calls: c, typeName: typeName, attributes: map[string]tftypes.Type{}}
	schema, err := c.schema(t.Context(), new(tfplugin6.GetProviderSchema_Request))
	check(t, schema, err)
	types := map[string]tftypes.Type{
		`"string"`: tftypes.String, `"number"`: tftypes.Number, `["map","string"]`: tftypes.Map{ElementType: tftypes.String},
	}
	for _, attribute := range schema.GetResourceSchemas()[typeName].GetBlock().GetAttributes() {
		s.attributes[attribute.GetName()] = types[string(attribute.GetType())]
	}
	configured, err := c.configure(t.Context(), &tfplugin6.ConfigureProvider_Request{Config: encode(t, tftypes.Object{}, "{}")})
	check(t, configured, err)
	return s
}

func jsonValue(text string) *tfplugin6.DynamicValue {
	return &tfplugin6.DynamicValue{Json: []byte(text)}
}

// encode converts JSON to MessagePack, which is all that old providers read.
func encode(t *testing.T, object tftypes.Object, text string) *tfplugin6.DynamicValue {
	t.Helper()
	value, err := tfprotov6.DynamicValue{JSON: []byte(text)}.Unmarshal(object)
	harness.Must(t, err)
	encoded, err := tfprotov6.NewDynamicValue(object, value)
	harness.Must(t, err)
	return &tfplugin6.DynamicValue{Msgpack: encoded.MsgPack}
}

// create validates, plans and applies a configuration.
func (s session) create(t *testing.T, configJSON string) (planned, state *tfplugin6.DynamicValue) {
	t.Helper()
	object := tftypes.Object{AttributeTypes: s.attributes}
	config, null := encode(t, object, configJSON), encode(t, object, "null")
	validated, err := s.validate(t.Context(), &tfplugin6.ValidateResourceConfig_Request{TypeName: s.typeName, Config: config})
	check(t, validated, err)
	plan, err := s.plan(t.Context(), &tfplugin6.PlanResourceChange_Request{TypeName: s.typeName, Config: config, PriorState: null, ProposedNewState: config})
	check(t, plan, err)
	applied, err := s.apply(t.Context(), &tfplugin6.ApplyResourceChange_Request{
		TypeName: s.typeName, Config: config, PriorState: null, PlannedState: plan.GetPlannedState(),
	})
	check(t, applied, err)
	return plan.GetPlannedState(), applied.GetNewState()
}

// attribute returns a string or a number as text, or "unknown".
func (s session) attribute(t *testing.T, state *tfplugin6.DynamicValue, name string) string {
	t.Helper()
	object, err := tfprotov6.DynamicValue{MsgPack: state.GetMsgpack()}.Unmarshal(tftypes.Object{AttributeTypes: s.attributes})
	harness.Must(t, err)
	var attributes map[string]tftypes.Value
	harness.Must(t, object.As(&attributes))
	var text string
	switch value := attributes[name]; {
	case !value.IsKnown():
		text = "unknown"
	case value.Type().Is(tftypes.Number):
		var number big.Float
		harness.Must(t, value.As(&number))
		text = fmt.Sprint(&number)
	default:
		harness.Must(t, value.As(&text))
	}
	return text
}
