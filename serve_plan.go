package goplugin

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// servePlan is what a plugin decides from its environment, before it listens.
type servePlan struct {
	protocol Protocol
	// protocols is every version of the family or, when waiting for a host to attach, what is served.
	protocols []Protocol
	services  *serviceSet
	// ourHost means that the host will call Hello.
	ourHost bool
	// debugName is set when the plugin waits for a host to attach.
	debugName string
	// engine is the address of Pulumi's engine.
	engine string
}

// protocols lists each bound version of each family once.
func (c *serveConfig) protocols() []Protocol {
	var protocols []Protocol
	for _, b := range c.bindings {
		listed := slices.ContainsFunc(protocols, func(p Protocol) bool { return p.sameFamily(b.protocol) && p.Version == b.protocol.Version })
		if !listed && b.protocol != (Protocol{}) {
			protocols = append(protocols, b.protocol)
		}
	}
	return protocols
}

func (c *serveConfig) family(of Protocol) []Protocol {
	return slices.DeleteFunc(c.protocols(), func(p Protocol) bool { return !p.sameFamily(of) })
}

// bindingsAt returns what is served once these versions of one family are
// negotiated: their own services, and those of other families that they do not repeat.
func (c *serveConfig) bindingsAt(protocols ...Protocol) []Binding {
	var served []Binding
	for _, b := range c.bindings {
		if b.protocol == (Protocol{}) || b.protocol.sameFamily(protocols[0]) && slices.Contains(versionsOf(protocols), b.protocol.Version) {
			served = append(served, b)
		}
	}
	for _, b := range c.bindings {
		if b.protocol != (Protocol{}) && !b.protocol.sameFamily(protocols[0]) && !slices.ContainsFunc(served, b.overlaps) {
			served = append(served, b)
		}
	}
	return served
}

func (b Binding) overlaps(other Binding) bool {
	return slices.ContainsFunc(b.services, func(s service) bool {
		return slices.ContainsFunc(other.services, func(t service) bool { return s.desc.ServiceName == t.desc.ServiceName })
	})
}

func planServe(c *serveConfig, sys system) (plan *servePlan, err error) {
	plan = new(servePlan)
	protocols := c.protocols()
	launch := dialect.Launch{Getenv: sys.getenv, Args: sys.args}
	offered, debug := sys.getenv(handshake.EnvVersions), sys.getenv(handshake.EnvDebug)
	invitation := func(p Protocol) dialect.Invitation { return p.dialect().Recognize(launch, p.internal()) }
	byCookie := slices.IndexFunc(protocols, func(p Protocol) bool { return p.traits().Negotiates && invitation(p).Launched })
	launched := slices.IndexFunc(protocols, func(p Protocol) bool { return invitation(p).Launched })
	waits := slices.IndexFunc(protocols, func(p Protocol) bool { return invitation(p).Waits })
	switch {
	case byCookie >= 0:
		plan.protocols = c.family(protocols[byCookie])
		version, _ := handshake.Negotiate(versionsOf(plan.protocols), handshake.ParseVersions(offered))
		plan.protocol = atVersion(plan.protocols, version)
	case offered != "":
		return nil, fmt.Errorf("%s: the cookie is not one of its own.\n%s", handshake.WrongHost, c.summary())
	case launched >= 0:
		plan.protocol = protocols[launched]
	case debug != "":
		return c.planDebug(protocols[0], debug)
	case waits >= 0:
		return c.planDebug(protocols[waits], "1")
	default:
		return nil, errors.New(c.usage())
	}
	plan.engine, plan.ourHost = invitation(plan.protocol).HostAddress, dialect.IsExtended(launch, invitation(plan.protocol))
	plan.services, err = newServiceSet(c.bindingsAt(plan.protocol)...)
	return plan, err
}

// planDebug serves as many versions as can share a server, highest first, since no host has chosen one yet.
func (c *serveConfig) planDebug(family Protocol, name string) (*servePlan, error) {
	if name == "1" || name == "true" {
		name = c.ownName()
	}
	plan := &servePlan{debugName: name}
	all := c.family(family)
	for _, version := range slices.Backward(slices.Sorted(slices.Values(versionsOf(all)))) {
		wider := append(slices.Clip(plan.protocols), atVersion(all, version))
		if services, err := newServiceSet(c.bindingsAt(wider...)...); err == nil {
			plan.protocols, plan.services = wider, services
		}
	}
	plan.protocol = plan.protocols[0] // validate has shown that any one version can be served.
	return plan, nil
}

func (c *serveConfig) describe() handshake.Description {
	d := handshake.Description{Format: 1, Name: c.ownName(), Version: c.version, Features: c.features, Requires: c.required}
	for _, p := range c.protocols() {
		described := p.describe()
		for _, b := range c.bindings {
			if b.protocol == (Protocol{}) || b.protocol.sameFamily(p) && b.protocol.Version == p.Version {
				for _, s := range b.services {
					described.Services = append(described.Services, s.desc.ServiceName)
				}
			}
		}
		d.Protocols = append(d.Protocols, described)
	}
	return d
}

func (c *serveConfig) summary() string {
	var out strings.Builder
	out.WriteString("It serves:")
	for _, p := range c.describe().Protocols {
		fmt.Fprintf(&out, "\n  %s, version %d: %s", describedProtocol(p).familyName(), p.Version, strings.Join(p.Services, ", "))
	}
	return out.String()
}

func (c *serveConfig) usage() string {
	return fmt.Sprintf(`%s is a plugin: the program that it extends runs it, so install it where that program looks.
%s
To debug it, run it with %s=1 and attach its host. To try it, run: goplugin inspect %s`,
		strings.TrimSpace(c.ownName()+" "+c.version), c.summary(), handshake.EnvDebug, os.Args[0])
}
