package cli

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goplugin/goplugin/internal/cli/probe"
)

// inspection is the JSON of inspect. Its lists are empty, never null.
type inspection struct {
	Name      string              `json:"name"`
	Version   string              `json:"version,omitempty"`
	Foreign   bool                `json:"foreign"`
	Features  []string            `json:"features"`
	Requires  []string            `json:"requires"`
	Protocols []inspectedProtocol `json:"protocols"`
}

type inspectedProtocol struct {
	Family      string             `json:"family,omitempty"`
	Version     int                `json:"version"`
	CookieKey   string             `json:"cookie_key,omitempty"`
	CookieValue string             `json:"cookie_value,omitempty"`
	Preset      string             `json:"preset,omitempty"`
	Services    []inspectedService `json:"services"`
}

type inspectedService struct {
	Name    string            `json:"name"`
	Methods []inspectedMethod `json:"methods"`
}

type inspectedMethod struct {
	Name            string `json:"name"`
	Request         string `json:"request"`
	Response        string `json:"response"`
	ClientStreaming bool   `json:"client_streaming"`
	ServerStreaming bool   `json:"server_streaming"`
}

func (a *app) inspectCommand() *cobra.Command {
	var flags targetFlags
	cmd := &cobra.Command{
		Use:   "inspect BINARY",
		Short: "Show a plugin's versions, services, methods and features",
		Long: `Show a plugin's versions, services, methods and features.

It runs the plugin once for each protocol version. One built with goplugin needs no
flags. A foreign one needs --cookie or --preset, and must serve gRPC reflection
unless --descriptor-set is given.`,
		Example: `  goplugin inspect bin/greeter
  goplugin inspect --preset terraform ./provider
  goplugin inspect --cookie BASIC_PLUGIN=hello ./kv`,
		Args: needArgs(false, "BINARY"),
		RunE: a.action(func(ctx context.Context, args []string) error {
			plugin, err := a.identify(ctx, &flags, args[0])
			if err != nil {
				return err
			}
			if plugin.DescriptorSet != nil && plugin.Description == nil {
				plugin.Logger.Warn("these are all the services of the --descriptor-set; whether the plugin serves them is not verified")
			}
			// If one version fails, what was learned about the others is still printed.
			result, err := inspect(ctx, plugin)
			switch {
			case len(result.Protocols) == 0:
			case a.json:
				a.printJSON(result)
			default:
				a.printInspection(result)
			}
			return err
		}),
	}
	flags.registerHost(cmd)
	return cmd
}

func inspect(ctx context.Context, plugin *probe.Plugin) (result inspection, first error) {
	result = inspection{Name: strings.TrimSuffix(filepath.Base(plugin.Path), ".exe"), Foreign: true, Features: []string{}, Requires: []string{}}
	if d := plugin.Description; d != nil {
		result.Name, result.Version, result.Foreign = d.Name, d.Version, false
		result.Features, result.Requires = append(result.Features, d.Features...), append(result.Requires, d.Requires...)
	}
	for session := range plugin.Sessions(ctx) {
		services, err := inspectServices(ctx, plugin, session)
		first = cmp.Or(first, err)
		if session.Err != nil && result.Foreign {
			break
		}
		p := session.Protocol
		result.Protocols = append(result.Protocols, inspectedProtocol{
			Family: p.Family, Version: p.Version, CookieKey: p.CookieKey, CookieValue: p.CookieValue, Preset: string(p.Preset), Services: services,
		})
	}
	return result, first
}

func inspectServices(ctx context.Context, plugin *probe.Plugin, session probe.Session) ([]inspectedService, error) {
	services, names := []inspectedService{}, plugin.Services(session.Protocol)
	if session.Err != nil {
		for _, name := range names {
			services = append(services, inspectedService{Name: name, Methods: []inspectedMethod{}})
		}
		return services, launchFailure(plugin, session.Err)
	}
	ctx, cancel := context.WithTimeout(ctx, plugin.Timeout)
	defer cancel()
	schema := plugin.Schema(ctx, session)
	var err error
	if names == nil {
		names, err = schema.Services()
	}
	for _, name := range names {
		service := inspectedService{Name: name, Methods: []inspectedMethod{}}
		if descriptor, failure := schema.Service(name); failure != nil {
			err = errors.Join(err, failure)
		} else {
			for _, m := range probe.Methods(descriptor) {
				service.Methods = append(service.Methods, inspectedMethod{
					Name: string(m.Name()), Request: string(m.Input().FullName()), Response: string(m.Output().FullName()),
					ClientStreaming: m.IsStreamingClient(), ServerStreaming: m.IsStreamingServer(),
				})
			}
		}
		services = append(services, service)
	}
	return services, err
}

func launchFailure(plugin *probe.Plugin, err error) error {
	return exitError{exitNoStart, suggestHostReply(plugin, err)}
}

func (a *app) printInspection(result inspection) {
	a.printf("%s\n", strings.TrimSpace(result.Name+" "+result.Version))
	if len(result.Features) > 0 {
		a.printf("features: %s\n", strings.Join(result.Features, ", "))
	}
	if len(result.Requires) > 0 {
		a.printf("requires from its host: %s\n", strings.Join(result.Requires, ", "))
	}
	stream := map[bool]string{true: "stream "}
	for _, p := range result.Protocols {
		a.printf("\n%s version %d", strings.TrimSpace("protocol "+p.Family), p.Version)
		if p.CookieKey != "" {
			a.printf(", cookie %s=%s", p.CookieKey, p.CookieValue)
		}
		a.printf("\n")
		for _, service := range p.Services {
			a.printf("  service %s\n", service.Name)
			for _, m := range service.Methods {
				a.printf("    rpc %s(%s%s) returns (%s%s)\n", m.Name, stream[m.ClientStreaming], m.Request, stream[m.ServerStreaming], m.Response)
			}
		}
	}
}
