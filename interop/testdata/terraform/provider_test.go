package terraform_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"syscall"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin/interop/gen/tfplugin6"
	"github.com/goplugin/goplugin/interop/gen/tfplugin6/tfplugin6plugin"
)

// asProvider makes the test binary a provider.
const asProvider = "INTEROP_PROVIDER"

func TestMain(m *testing.M) {
	if os.Getenv(asProvider) != "" {
		tfplugin6plugin.ServeProvider(provider{})
		return
	}
	m.Run()
}

// provider is served by generated code. Its one resource, demo_file, is a file with some content.
type provider struct {
	tfplugin6plugin.UnimplementedProvider
}

func (provider) GetProviderSchema(context.Context, *tfplugin6.GetProviderSchema_Request) (*tfplugin6.GetProviderSchema_Response, error) {
	file := new(tfplugin6.Schema_Block)
	for _, name := range []string{"path", "content"} {
		file.Attributes = append(file.Attributes, &tfplugin6.Schema_Attribute{Name: name, Type: []byte(`"string"`), Required: true})
	}
	return &tfplugin6.GetProviderSchema_Response{
		Provider:        &tfplugin6.Schema{Block: new(tfplugin6.Schema_Block)},
		ResourceSchemas: map[string]*tfplugin6.Schema{"demo_file": {Block: file}},
	}, nil
}

func (provider) ValidateProviderConfig(context.Context, *tfplugin6.ValidateProviderConfig_Request) (*tfplugin6.ValidateProviderConfig_Response, error) {
	return new(tfplugin6.ValidateProviderConfig_Response), nil
}

func (provider) ValidateResourceConfig(context.Context, *tfplugin6.ValidateResourceConfig_Request) (*tfplugin6.ValidateResourceConfig_Response, error) {
	return new(tfplugin6.ValidateResourceConfig_Response), nil
}

func (provider) ConfigureProvider(ctx context.Context, _ *tfplugin6.ConfigureProvider_Request) (*tfplugin6.ConfigureProvider_Response, error) {
	caller, _ := peer.FromContext(ctx)
	slog.WarnContext(ctx, "configured", "security", caller.AuthInfo.AuthType(), "@level", 1)
	return new(tfplugin6.ConfigureProvider_Response), nil
}

func (provider) UpgradeResourceState(_ context.Context, req *tfplugin6.UpgradeResourceState_Request) (*tfplugin6.UpgradeResourceState_Response, error) {
	return &tfplugin6.UpgradeResourceState_Response{UpgradedState: &tfplugin6.DynamicValue{Json: req.GetRawState().GetJson()}}, nil
}

func (provider) ReadResource(_ context.Context, req *tfplugin6.ReadResource_Request) (*tfplugin6.ReadResource_Response, error) {
	return &tfplugin6.ReadResource_Response{NewState: req.GetCurrentState()}, nil
}

func (provider) PlanResourceChange(_ context.Context, req *tfplugin6.PlanResourceChange_Request) (*tfplugin6.PlanResourceChange_Response, error) {
	return &tfplugin6.PlanResourceChange_Response{PlannedState: req.GetProposedNewState()}, nil
}

func (provider) ApplyResourceChange(_ context.Context, req *tfplugin6.ApplyResourceChange_Request) (*tfplugin6.ApplyResourceChange_Response, error) {
	prior, priorErr := decodeFile(req.GetPriorState())
	planned, err := decodeFile(req.GetPlannedState())
	switch {
	case err != nil || priorErr != nil:
	case planned.path == "":
		err = os.Remove(prior.path)
	case planned.content == "panic":
		panic("a bug in the handler")
	case planned.content == "unsupported":
		err = &os.PathError{Op: "setxattr", Path: "file", Err: syscall.ENOTSUP}
	case planned.content == "crash":
		go func() { panic("a bug in the background") }()
		select {}
	default:
		err = os.WriteFile(planned.path, []byte(planned.content), 0o600)
	}
	return &tfplugin6.ApplyResourceChange_Response{NewState: req.GetPlannedState()}, errors.Join(priorErr, err)
}

type file struct{ path, content string }

// decodeFile returns the zero value for null.
func decodeFile(encoded *tfplugin6.DynamicValue) (f file, err error) {
	fileType := tftypes.Object{AttributeTypes: map[string]tftypes.Type{"path": tftypes.String, "content": tftypes.String}}
	value, err := tfprotov6.DynamicValue{MsgPack: encoded.GetMsgpack()}.Unmarshal(fileType)
	if err != nil || value.IsNull() {
		return file{}, err
	}
	var attributes map[string]tftypes.Value
	if err := value.As(&attributes); err != nil {
		return file{}, err
	}
	err = errors.Join(attributes["path"].As(&f.path), attributes["content"].As(&f.content))
	return f, err
}
