package probe

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/sandbox"
)

// MaxVersions bounds the search for the versions of a foreign plugin, which may claim any that it
// is offered.
const MaxVersions = 8

// Session is a running plugin, at one version of one protocol.
type Session struct {
	*goplugin.Plugin
	Protocol goplugin.Protocol
	// Err is why the plugin did not start. Plugin is then nil, and Protocol's version
	// is meaningful only if the plugin has described itself.
	Err error
}

// Sessions launches the plugin at each of its versions in turn, highest first.
// A session lasts for one turn of the loop.
func (p *Plugin) Sessions(ctx context.Context) iter.Seq[Session] {
	return func(yield func(Session) bool) {
		if p.Description == nil {
			p.foreignSessions(ctx, p.Families[0], yield)
			return
		}
		for _, family := range p.Families {
			for _, version := range slices.Backward(family.Versions) {
				if !p.visit(p.launch(ctx, family.Protocol, version), yield) {
					return
				}
			}
		}
	}
}

// foreignSessions learns one version from each launch, since a plugin reveals only the highest that
// it is offered.
func (p *Plugin) foreignSessions(ctx context.Context, family Family, yield func(Session) bool) {
	offer := family.Versions
	for turn := 0; turn < MaxVersions && len(offer) > 0; turn++ {
		session := p.launch(ctx, family.Protocol, offer...)
		if mismatch, ok := errors.AsType[*goplugin.VersionError](session.Err); ok && turn == 0 && family.Guessed {
			session = p.launch(ctx, family.Protocol, mismatch.PluginVersions...)
		}
		// After the first turn, a failure means that there is no lower version.
		if session.Err != nil && turn > 0 || !p.visit(session, yield) || session.Err != nil {
			return
		}
		offer = offer[:max(0, slices.Index(offer, session.Protocol.Version))]
	}
}

func (p *Plugin) visit(session Session, yield func(Session) bool) bool {
	if session.Err == nil {
		defer func() {
			if err := session.Close(); err != nil {
				p.Logger.Warn("the plugin did not stop cleanly", "error", err)
			}
		}()
	}
	return yield(session)
}

func (p *Plugin) launch(ctx context.Context, protocol goplugin.Protocol, versions ...int) Session {
	opts := []goplugin.LaunchOption{
		goplugin.WithArgs(p.Args...), goplugin.WithEnv(p.Env...), goplugin.WithLogger(p.Logger),
		goplugin.WithStartTimeout(p.Timeout),
	}
	if len(p.Replies) > 0 || p.Description != nil && len(p.Description.Requires) > 0 {
		opts = append(opts, goplugin.WithHostServices(p.standIns()))
	}
	if p.Sandbox != nil {
		opts = append(opts, sandbox.With(*p.Sandbox))
	}
	if p.Plaintext {
		opts = append(opts, goplugin.WithInsecurePlaintext())
	}
	for _, protocol.Version = range versions {
		opts = append(opts, goplugin.Accept(protocol))
	}
	plugin, err := goplugin.Launch(ctx, p.Path, opts...)
	if err == nil {
		protocol.Version = plugin.Version()
	}
	return Session{Plugin: plugin, Protocol: protocol, Err: err}
}
