// This provider is built on terraform-plugin-framework, and has none of goplugin.
// Its one resource, framework_file, is a file with some content.
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

func main() {
	opts := providerserver.ServeOpts{Address: "example.com/test/framework"}
	flag.IntVar(&opts.ProtocolVersion, "protocol", 6, "the protocol version to serve")
	flag.BoolVar(&opts.Debug, "debug", false, "wait for a host to attach")
	flag.Parse()
	if err := providerserver.Serve(context.Background(), func() provider.Provider { return files{} }, opts); err != nil {
		log.Fatal(err)
	}
}

type files struct{}

func (files) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "framework"
}

func (files) Schema(context.Context, provider.SchemaRequest, *provider.SchemaResponse)          {}
func (files) Configure(context.Context, provider.ConfigureRequest, *provider.ConfigureResponse) {}
func (files) DataSources(context.Context) []func() datasource.DataSource                        { return nil }

func (files) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{func() resource.Resource { return file{} }}
}

type file struct{}

type state struct {
	Path    string      `tfsdk:"path"`
	Content string      `tfsdk:"content"`
	Size    types.Int64 `tfsdk:"size"`
}

func (file) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "framework_file"
}

func (file) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema.Attributes = map[string]schema.Attribute{
		"path":    schema.StringAttribute{Required: true},
		"content": schema.StringAttribute{Required: true},
		"size":    schema.Int64Attribute{Computed: true},
	}
}

func (file) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var s state
	resp.Diagnostics.Append(req.Plan.Get(ctx, &s)...)
	if err := os.WriteFile(s.Path, []byte(s.Content), 0o600); err != nil {
		resp.Diagnostics.AddError("cannot write", err.Error())
		return
	}
	s.Size = types.Int64Value(int64(len(s.Content)))
	resp.Diagnostics.Append(resp.State.Set(ctx, s)...)
}

func (file) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var s state
	resp.Diagnostics.Append(req.State.Get(ctx, &s)...)
	content, err := os.ReadFile(s.Path)
	if err != nil {
		resp.Diagnostics.AddError("cannot read", err.Error())
		return
	}
	s.Content, s.Size = string(content), types.Int64Value(int64(len(content)))
	resp.Diagnostics.Append(resp.State.Set(ctx, s)...)
}

func (file) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	created := resource.CreateResponse{State: resp.State}
	file{}.Create(ctx, resource.CreateRequest{Plan: req.Plan}, &created)
	resp.State, resp.Diagnostics = created.State, created.Diagnostics
}

func (file) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var name string
	resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("path"), &name)...)
	if err := os.Remove(name); err != nil {
		resp.Diagnostics.AddError("cannot remove", err.Error())
	}
}
