package probe

import (
	"context"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Outline is the services of one release of a plugin, over all of its protocol versions.
type Outline struct {
	// Services has those that the plugin serves, and others that it has descriptors for, such as
	// the host's.
	Services []protoreflect.ServiceDescriptor
	// Served names the services that the plugin serves. It is nil for a descriptor set, which does
	// not tell.
	Served []string
}

// Find returns nil for a service that the outline lacks.
func (o *Outline) Find(name protoreflect.FullName) protoreflect.ServiceDescriptor {
	if i := slices.IndexFunc(o.Services, func(s protoreflect.ServiceDescriptor) bool { return s.FullName() == name }); i >= 0 {
		return o.Services[i]
	}
	return nil
}

// add takes the other services of a service's file too, since those are the ones that handles
// usually lead to.
func (o *Outline) add(service protoreflect.ServiceDescriptor) {
	siblings := service.ParentFile().Services()
	for i := range siblings.Len() {
		if o.Find(siblings.Get(i).FullName()) == nil {
			o.Services = append(o.Services, siblings.Get(i))
		}
	}
}

// Outline returns every service of a descriptor set.
func (s *Schema) Outline() (*Outline, error) {
	names, err := s.Services()
	outline := new(Outline)
	for _, name := range names {
		service, err := s.Service(name)
		if err != nil {
			return nil, err
		}
		outline.add(service)
	}
	return outline, err
}

// Outline runs the plugin at each of its versions. Beside what the plugin serves and
// requires, it looks for the services of another outline, which may be nil.
func (p *Plugin) Outline(ctx context.Context, other *Outline) (*Outline, error) {
	var wanted []string
	if p.Description != nil {
		wanted = slices.Clone(p.Description.Requires)
	}
	if other != nil {
		for _, service := range other.Services {
			wanted = append(wanted, string(service.FullName()))
		}
	}
	outline := &Outline{Served: []string{}}
	for session := range p.Sessions(ctx) {
		if err := p.addSession(ctx, outline, session, wanted); err != nil {
			return nil, err
		}
	}
	return outline, nil
}

func (p *Plugin) addSession(ctx context.Context, outline *Outline, session Session, wanted []string) (err error) {
	if session.Err != nil {
		return session.Err
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	schema, served := Reflect(ctx, session), p.Services(session.Protocol)
	if served == nil {
		if served, err = schema.Services(); err != nil {
			return err
		}
	}
	outline.Served = append(outline.Served, served...)
	for i, name := range slices.Concat(served, wanted) {
		if service, err := schema.Service(name); err == nil {
			outline.add(service)
		} else if i < len(served) || ctx.Err() != nil {
			return err
		}
	}
	return nil
}
