package goplugin

import (
	"cmp"

	"github.com/goplugin/goplugin/internal/runtime/runner"
)

// WithAttachFromEnv lets the environment name a running plugin to use in place of
// starting one, so that it can be run in a debugger. A plugin started with
// GOPLUGIN_DEBUG=1 prints what to set: GOPLUGIN_ATTACH or, under their presets,
// TF_REATTACH_PROVIDERS or PULUMI_DEBUG_PROVIDERS. Entries are matched by the last
// element of the launch's path. Closing such a plugin only disconnects.
//
// Whoever sets the host's environment can then bypass [WithSHA256].
func WithAttachFromEnv() LaunchOption {
	return launchOption(func(c *launchConfig) { c.attachFromEnv = true })
}

// WithAttach connects to a running plugin, given its [Plugin.AttachDetails], under
// the same mutual TLS. The launch fails if that plugin is gone. The launch's path
// names the plugin, and is what a restart runs.
func WithAttach(details string) LaunchOption {
	return launchOption(func(c *launchConfig) { c.attachDetails = &details })
}

// AttachDetails returns what [WithAttach] needs to reach the current process from a
// later run of the host. It holds a private key, so store it as a secret. The plugin must
// have been launched with [WithOutliveHost], or attached.
func (p *Plugin) AttachDetails() (string, error) {
	details, err := p.host.Session().Details()
	if err = cmp.Or(err, p.host.Err()); err != nil {
		return "", err
	}
	return details.Encode()
}

// Detach is [Plugin.Close], except that the process goes on running. The plugin
// must have been launched with [WithOutliveHost], or attached.
func (p *Plugin) Detach() error {
	if _, err := p.AttachDetails(); err != nil {
		return err
	}
	return p.close(runner.Detach)
}
