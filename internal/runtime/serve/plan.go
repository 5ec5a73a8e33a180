package serve

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// plan is what a plugin decides from its launch, before it listens.
type plan struct {
	protocol dialect.Protocol
	// family is every version of the protocol's family or, when the plugin waits for a host to attach, those that it serves.
	family   dialect.Family
	services *conn.Services
	program  dialect.Program
	// ourHost means that the host is built with goplugin, and will call Hello.
	ourHost bool
	// waitingAs is the plugin's name if no host started it, so that it waits for a host to attach.
	waitingAs string
	// hostAddress is set if the launch passed one.
	hostAddress string
}

func (p *plan) traits() dialect.Traits { return p.protocol.Dialect().Traits() }

func (p *plan) waiting() bool { return p.waitingAs != "" }

func (c *Config) plan(launch dialect.Launch) (_ *plan, err error) {
	protocols := c.protocols()
	for _, described := range c.describe().Protocols {
		launch.Program.Services = append(launch.Program.Services, described.Services...)
	}
	find := func(match func(dialect.Traits, dialect.Invitation) bool) int {
		return slices.IndexFunc(protocols, func(p dialect.Protocol) bool { return match(p.Dialect().Traits(), p.Dialect().Recognize(launch, p)) })
	}
	// A cookie is better evidence than an argument that looks like an address, so it is tried first.
	byCookie := find(func(t dialect.Traits, i dialect.Invitation) bool { return i.Launched && t.Negotiates })
	launched := find(func(_ dialect.Traits, i dialect.Invitation) bool { return i.Launched })
	waits := find(func(_ dialect.Traits, i dialect.Invitation) bool { return i.Waits })
	p := &plan{program: launch.Program}
	switch offered, debug := launch.Getenv(handshake.EnvVersions), launch.Getenv(handshake.EnvDebug); {
	case byCookie >= 0:
		p.family = c.family(protocols[byCookie])
		version, _ := handshake.Negotiate(p.family.Versions(), handshake.ParseVersions(offered))
		p.protocol = p.family.At(version)
	case offered != "":
		return nil, fmt.Errorf("%s: the cookie is not one of its own.\n%s", handshake.WrongHost, c.summary())
	case launched >= 0:
		p.protocol = protocols[launched]
	case debug != "":
		return c.planWaiting(launch.Program, protocols[0], debug), nil
	case waits >= 0:
		return c.planWaiting(launch.Program, protocols[waits], "1"), nil
	default:
		return nil, errors.New(c.usage())
	}
	invitation := p.protocol.Dialect().Recognize(launch, p.protocol)
	p.hostAddress, p.ourHost = invitation.HostAddress, dialect.IsExtended(launch, invitation)
	p.services, err = c.servicesAt(p.protocol)
	return p, err
}

// planWaiting serves as many versions as can share a server, highest first, since no host has chosen a version yet.
func (c *Config) planWaiting(program dialect.Program, of dialect.Protocol, name string) *plan {
	if name == "1" || name == "true" {
		name = c.Endpoint.Name
	}
	p, all := &plan{program: program, waitingAs: name}, c.family(of)
	for _, version := range slices.Backward(slices.Sorted(slices.Values(all.Versions()))) {
		wider := append(slices.Clip(p.family), all.At(version))
		if services, err := c.servicesAt(wider...); err == nil {
			p.family, p.services = wider, services
		}
	}
	p.protocol = p.family[0] // validate has shown that any single version can be served.
	return p
}

// protocols lists each bound version of each family once.
func (c *Config) protocols() []dialect.Protocol {
	var protocols []dialect.Protocol
	for _, b := range c.Bindings {
		if !b.everywhere() && !slices.ContainsFunc(protocols, b.isAt) {
			protocols = append(protocols, b.Protocol)
		}
	}
	return protocols
}

func (c *Config) family(of dialect.Protocol) dialect.Family {
	return slices.DeleteFunc(c.protocols(), func(p dialect.Protocol) bool { return !p.SameFamily(of) })
}

// servicesAt returns what is served once these versions of one family are
// negotiated: their own services, and those of other families that they do not repeat.
func (c *Config) servicesAt(versions ...dialect.Protocol) (*conn.Services, error) {
	var served []conn.Service
	for _, b := range c.Bindings {
		if b.everywhere() || slices.ContainsFunc(versions, b.isAt) {
			served = append(served, b.Services...)
		}
	}
	for _, b := range c.Bindings {
		if !b.everywhere() && !b.Protocol.SameFamily(versions[0]) && !slices.ContainsFunc(served, b.has) {
			served = append(served, b.Services...)
		}
	}
	return conn.NewServices(served...)
}

func (b Binding) everywhere() bool { return b.Protocol == dialect.Protocol{} }

func (b Binding) isAt(p dialect.Protocol) bool {
	return b.Protocol.SameFamily(p) && b.Protocol.Version == p.Version
}

func (b Binding) has(service conn.Service) bool {
	return slices.ContainsFunc(b.Services, func(s conn.Service) bool { return s.Desc.ServiceName == service.Desc.ServiceName })
}

func (c *Config) describe() handshake.Description {
	d := handshake.Description{Format: 1, Name: c.Endpoint.Name, Version: c.Endpoint.Version, Features: c.Endpoint.Features, Requires: c.Required}
	for _, p := range c.protocols() {
		described := p.Describe()
		for _, b := range c.Bindings {
			if b.everywhere() || b.isAt(p) {
				for _, s := range b.Services {
					described.Services = append(described.Services, s.Desc.ServiceName)
				}
			}
		}
		d.Protocols = append(d.Protocols, described)
	}
	return d
}

func (c *Config) summary() string {
	var out strings.Builder
	out.WriteString("It serves:")
	for _, p := range c.describe().Protocols {
		fmt.Fprintf(&out, "\n  %s, version %d: %s", dialect.Described(p).FamilyName(), p.Version, strings.Join(p.Services, ", "))
	}
	return out.String()
}

func (c *Config) usage() string {
	return fmt.Sprintf(`%s is a plugin: the program that it extends runs it, so install it where that program looks.
%s
To debug it, run it with %s=1 and attach its host. To try it, run: goplugin inspect %s`,
		strings.TrimSpace(c.Endpoint.Name+" "+c.Endpoint.Version), c.summary(), handshake.EnvDebug, os.Args[0])
}
