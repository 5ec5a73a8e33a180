package goplugin

import (
	"context"

	"github.com/goplugin/goplugin/internal/runtime/inproc"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

func init() {
	runner.SandboxOption = func(confined runner.Confined) any {
		return launchOption(func(c *launchConfig) { c.confined = confined })
	}
}

// checkSandbox refuses the options that would put a plugin beyond its sandbox's reach.
func (c *launchConfig) checkSandbox(ctx context.Context) {
	if c.attachDetails != nil || c.attachFromEnv {
		c.invalid("a sandbox cannot confine a plugin that is already running; remove WithAttach and WithAttachFromEnv, or the sandbox")
	}
	if c.outlive {
		c.invalid("a sandbox ends with its host, which enforces its network and memory limits; remove WithOutliveHost, or the sandbox")
	}
	if c.host.SocketGroup != "" {
		c.invalid("a plugin in a sandbox runs as its host's user, and shares its sockets with nobody; remove WithSocketGroup, or the sandbox")
	}
	if inproc.From[ServeOption](ctx) != nil {
		c.invalid("a sandbox cannot confine a plugin that runs in the test's own process; use goplugintest.Subprocess")
	}
}
