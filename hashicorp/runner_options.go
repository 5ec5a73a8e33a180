package hashicorp

import (
	"reflect"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/host"
)

// unset stands in for the default durations, so that an option shows even if it repeats a default.
const unset = -1

// configure applies the options of a [Runner], and checks them.
func configure(path string, option goplugin.LaunchOption, offered dialect.Family) (host.Config, error) {
	blank := func(l *bridge.Launch) { l.Host.StartTimeout, l.Grace = unset, unset }
	launch := bridge.NewLaunch(path, func(l *bridge.Launch) {
		blank(l)
		option.ApplyLaunch(l)
	})
	refuseInapplicable(launch, bridge.NewLaunch(path, blank))
	launch.Host.Accepted = nil
	for _, protocol := range offered {
		launch.Host.Accepted = append(launch.Host.Accepted, host.Accepted{Protocol: protocol})
	}
	return launch.Config()
}

// refuseInapplicable records an error for each option that is about the connection or the supervision.
func refuseInapplicable(l, blank *bridge.Launch) {
	const supervise = "launch the plugin with hashicorp.Launch"
	h, named := &l.Host, false
	for _, option := range []struct {
		name    string
		given   bool
		instead string
	}{
		{"Accept", len(h.Accepted) > 0, "set ClientConfig.VersionedPlugins"},
		{"WithLogger", h.Output.Logger != nil, "set ClientConfig.Logger"},
		{"WithOutput", h.Output.Stdout != nil || h.Output.Stderr != nil, "set ClientConfig.SyncStdout and SyncStderr"},
		{"WithStartTimeout", h.StartTimeout != unset, "set ClientConfig.StartTimeout"},
		{"WithSocketGroup", h.SocketGroup != "", "set ClientConfig.UnixSocketConfig"},
		{"WithInsecurePlaintext", h.Plaintext, "leave ClientConfig.AutoMTLS off"},
		{"WithAttach", l.AttachDetails != nil, "set ClientConfig.Reattach"},
		{"WithAttachFromEnv", l.AttachFromEnv, "set ClientConfig.Reattach"},
		{"WithMiddleware", len(l.Endpoint.Middleware) > 0, "set ClientConfig.GRPCDialOptions"},
		{"WithMaxMessageSize", l.Endpoint.MaxMessage != 0, "set ClientConfig.GRPCDialOptions"},
		{"WithHostServices", len(l.HostServices) > 0, "use go-plugin's broker"},
		{"WithRestart", h.Restart != nil, supervise},
		{"WithIdleTimeout", h.IdleTimeout != 0, supervise},
		{"WithHealthCheck", h.HealthInterval != 0, supervise},
		{"WithStartHook", len(h.StartHooks) > 0, supervise},
		{"WithGracePeriod", l.Grace != unset, supervise},
		{"WithEventHandler", len(l.Observers) > 0, supervise},
		{"WithMaxConcurrentCalls", h.MaxCalls != 0, supervise},
		{"WithMemoryBudget", l.MemoryBudget != 0, supervise},
	} {
		if option.given {
			named = true
			l.Invalid("%s cannot apply under hashicorp.Runner, where go-plugin has the connection; remove it, and %s",
				option.name, option.instead)
		}
	}
	// This catches the rarer options, and any that a later release adds.
	blank.Host.Name = h.Name
	if !named && (!reflect.DeepEqual(*h, blank.Host) || !reflect.DeepEqual(l.Endpoint, blank.Endpoint)) {
		l.Invalid("an option cannot apply under hashicorp.Runner, where go-plugin has the connection; " +
			"keep only the command's options, a sandbox, WithName and WithOutliveHost")
	}
}
