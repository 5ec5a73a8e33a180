package goplugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/connectivity"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/transport"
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
	i, err := p.detachable()
	if err != nil {
		return "", err
	}
	details := i.details
	if i.config.TLS != nil {
		if details.TLS, err = attach.NewTLS(i.identity, *i.trusted.Load()); err != nil {
			return "", err
		}
	}
	return details.Encode()
}

// Detach is [Plugin.Close], except that the process goes on running. The plugin
// must have been launched with [WithOutliveHost], or attached.
func (p *Plugin) Detach() error {
	if _, err := p.detachable(); err != nil {
		return err
	}
	p.mu.Lock()
	p.detaching = true
	p.mu.Unlock()
	return p.Close()
}

func (p *Plugin) detachable() (*instance, error) {
	i := p.instance()
	if i.child != nil && !i.outlive {
		return nil, fmt.Errorf("%s ends with its host; launch it with goplugin.WithOutliveHost", i.other)
	}
	return i, context.Cause(p.closing)
}

// findAttachment returns nil if the plugin is to be started.
func (l *launcher) findAttachment(family Protocol) (*attach.Details, error) {
	if l.attachDetails != nil {
		details, err := attach.Decode(*l.attachDetails)
		return &details, err
	}
	if !l.attachFromEnv {
		return nil, nil
	}
	name := pluginName(l.path)
	variable := family.traits().AttachVariable
	value := os.Getenv(variable)
	if value == "" {
		return nil, nil
	}
	details, err := family.dialect().FindRunning(value, name, family.internal())
	if errors.Is(err, attach.ErrNotListed) {
		l.logger.Info("starting the plugin, since "+variable+" lists none of its name", "plugin", name)
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	l.logger.Warn("attaching to a running plugin, as "+variable+" asks", "plugin", name, "pid", details.PID)
	return &details, nil
}

// attach prepares the instance for a process that is already running.
func (i *instance) attach(details attach.Details, offered []Protocol) *LaunchError {
	var served []int
	for _, described := range details.Protocols {
		if describedProtocol(described).sameFamily(offered[0]) {
			served = append(served, described.Version)
		}
	}
	if len(served) == 0 {
		return failed(PhaseHandshake, fmt.Errorf("the running plugin was built for another host: it does not serve %s", offered[0].familyName()))
	}
	version, shared := handshake.Negotiate(served, versionsOf(offered))
	if !shared {
		return failed(PhaseHandshake, newVersionError(i.other.plugin, offered[0], versionsOf(offered), served))
	}
	i.protocol, i.details, i.pid = atVersion(offered, version), details, details.PID
	if details.TLS != nil {
		identity, err := details.TLS.Host()
		if err != nil {
			return failed(PhaseConfigure, err)
		}
		i.secure(identity)
		i.trusted.Store(&details.TLS.PluginCertificate)
	} else if !i.protocol.traits().ForeignAttach && !i.launcher.plaintext {
		return failed(PhaseConfigure, errors.New("the attach details have no TLS keys; allow that with goplugin.WithInsecurePlaintext"))
	}
	if i.protocol.traits().PrivateSockets {
		if err := i.makeDir(); err != nil {
			return failed(PhaseConnect, err)
		}
	}
	if err := i.listen(); err != nil {
		return failed(PhaseConnect, err)
	}
	i.adoptDir(details.Dir)
	return nil
}

// followAttached notices a plugin that stops gracefully. That need not break
// the connection: gRPC may close it first, and would dial again only for the next call.
func (i *instance) followAttached() {
	conn := i.conn.Load()
	// Not the link's context, which ends before the plugin is asked to stop.
	for state := conn.GetState(); state != connectivity.Shutdown && i.lost.Err() == nil; state = conn.GetState() {
		if state == connectivity.Idle {
			conn.Connect()
		}
		conn.WaitForStateChange(i.lost, state)
	}
}

// adoptDir takes over the socket directory of a plugin that an earlier host launched.
func (i *instance) adoptDir(dir string) {
	if !strings.HasPrefix(filepath.Base(dir), transport.DirPrefix) {
		return
	}
	i.reopened = process.Reopen(dir, i.logLines(false), i.logLines(true))
	i.cleanups = append(i.cleanups, func() {
		i.closeReopened()
		// Only when the plugin is known to be gone: a failed attach must not cut off a live one.
		if i.lost.Err() != nil && !i.keepDir && !transport.Listening(i.details.Network, i.details.Address) {
			i.removeDir(dir)
		}
	})
}

func (i *instance) closeReopened() {
	if i.reopened != nil {
		i.reopened.Close()
	}
}
