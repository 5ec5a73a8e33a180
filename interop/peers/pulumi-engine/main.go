// This program has Pulumi's own plugin host load a provider and create one
// resource, or make one call to a plugin of another kind. It has none of goplugin.
//
//	pulumi-engine PROVIDER COLOR
//	pulumi-engine -converter NAME
//	pulumi-engine -language NAME
//
// The host finds the provider in PULUMI_DEBUG_PROVIDERS, or as pulumi-resource-PROVIDER on PATH.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/pulumi/pulumi/pkg/v3/host"
	"github.com/pulumi/pulumi/pkg/v3/resource/plugin"
	"github.com/pulumi/pulumi/sdk/v3/go/common/apitype"
	"github.com/pulumi/pulumi/sdk/v3/go/common/diag"
	"github.com/pulumi/pulumi/sdk/v3/go/common/diag/colors"
	"github.com/pulumi/pulumi/sdk/v3/go/common/env"
	"github.com/pulumi/pulumi/sdk/v3/go/common/resource"
	"github.com/pulumi/pulumi/sdk/v3/go/common/tokens"
	"github.com/pulumi/pulumi/sdk/v3/go/common/workspace"
	"github.com/pulumi/pulumi/sdk/v3/go/property"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: pulumi-engine PROVIDER COLOR | -converter NAME | -language NAME")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		fmt.Println("error:", err) // Pulumi's packages redirect package log.
		os.Exit(1)
	}
}

func run(ctx context.Context, first, second string) (err error) {
	sink := diag.DefaultSink(os.Stdout, os.Stdout, diag.FormatOptions{Color: colors.Never})
	engine, err := host.New(ctx, sink, sink, nil, nil, nil, nil, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	project, err := plugin.NewContextWithHost(ctx, sink, sink, engine, "", "", nil, nil)
	if err != nil {
		return err
	}
	switch first {
	case "-converter":
		return convert(ctx, project, second)
	case "-language":
		language, err := engine.LanguageRuntime(project, second)
		if err != nil {
			return err
		}
		info, err := language.GetPluginInfo(ctx)
		fmt.Println("language version", info.Version)
		return err
	}
	name, color := first, second
	provider, err := engine.Provider(project, workspace.PluginDescriptor{Name: name, Kind: apitype.ResourcePlugin}, env.Global())
	if err != nil {
		return err
	}
	if err := describe(ctx, provider); err != nil {
		return err
	}
	return create(ctx, provider, name, color)
}

func convert(ctx context.Context, project *plugin.Context, name string) error {
	converter, err := plugin.NewConverter(project, name, nil)
	if err != nil {
		return err
	}
	state, err := converter.ConvertState(ctx, new(plugin.ConvertStateRequest))
	if err == nil {
		fmt.Println("converted", state.Resources[0].Name)
	}
	return errors.Join(err, converter.Close())
}

func describe(ctx context.Context, provider plugin.Provider) error {
	info, err := provider.GetPluginInfo(ctx)
	if err != nil {
		return err
	}
	schema, err := provider.GetSchema(ctx, plugin.GetSchemaRequest{})
	if err != nil {
		return err
	}
	fmt.Printf("version %v, schema %s\n", info.Version, schema.Schema)
	return nil
}

func create(ctx context.Context, provider plugin.Provider, name, color string) error {
	config := plugin.CheckConfigRequest{
		URN: resource.NewURN("dev", "shed", "", tokens.Type("pulumi:providers:"+name), color),
	}
	if _, err := provider.CheckConfig(ctx, config); err != nil {
		return err
	}
	if _, err := provider.Configure(ctx, plugin.ConfigureRequest{Type: new(tokens.Type("pulumi:providers:" + name))}); err != nil {
		return err
	}
	urn := resource.NewURN("dev", "shed", "", tokens.Type(name+":index:Door"), "front")
	inputs := property.NewMap(map[string]property.Value{"color": property.New(color)})
	checked, err := provider.Check(ctx, plugin.CheckRequest{URN: urn, Name: urn.Name(), Type: urn.Type(), NewInputs: inputs})
	if err != nil {
		return err
	}
	created, err := provider.Create(ctx, plugin.CreateRequest{URN: urn, Name: urn.Name(), Type: urn.Type(), Properties: checked.Properties})
	if err != nil {
		return err
	}
	fmt.Println("created", created.ID)
	return nil
}
