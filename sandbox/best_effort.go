package sandbox

import (
	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
)

// WithBestEffort is [Policy.BestEffort] for a package that runs in the sandbox of its own manifest,
// and so has no Policy in the host. Without it, such a package does not start on a system that
// cannot enforce its sandbox, such as macOS or Windows.
func WithBestEffort() goplugin.LaunchOption {
	return bridge.LaunchOption(func(l *bridge.Launch) { l.BestEffort = true })
}
