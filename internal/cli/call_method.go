package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// methodSearch looks for a protocol version that has the method of every step.
type methodSearch struct {
	steps []*step
	// seen has the methods of each version that has been tried.
	seen []protoreflect.MethodDescriptor
	// unreadable is why a service, which may have the method, could not be read.
	unreadable error
	// fromSet means that the methods come from a descriptor set, and undescribed has the plugin's
	// services that the set lacks.
	fromSet     bool
	undescribed []string
}

// in returns the method of each step, or nil if the session lacks any of them.
func (s *methodSearch) in(ctx context.Context, plugin *probe.Plugin, session probe.Session) ([]protoreflect.MethodDescriptor, error) {
	ctx, cancel := context.WithTimeout(ctx, plugin.Timeout)
	defer cancel()
	schema := plugin.Schema(ctx, session)
	services, err := schema.Services()
	if err != nil {
		return nil, err
	}
	s.fromSet = plugin.DescriptorSet != nil
	// A descriptor set may also have the host's services, and those of other versions.
	if described := plugin.Services(session.Protocol); s.fromSet && described != nil {
		for _, name := range described {
			if !probe.IsProtocolService(name) && !slices.Contains(services, name) && !slices.Contains(s.undescribed, name) {
				s.undescribed = append(s.undescribed, name)
			}
		}
		services = slices.DeleteFunc(services, func(name string) bool { return !slices.Contains(described, name) })
	}
	var served, chosen []protoreflect.MethodDescriptor
	for _, name := range services {
		if service, err := schema.Service(name); err != nil {
			s.unreadable = cmp.Or(s.unreadable, err)
		} else {
			served = append(served, probe.Methods(service)...)
		}
	}
	s.seen = append(s.seen, served...)
	for _, step := range s.steps {
		switch matches := matchMethods(served, step.name); len(matches) {
		case 0:
			return nil, nil
		case 1:
			chosen = append(chosen, matches[0])
		default:
			return nil, usageError("%s is ambiguous; use %s", step.name, strings.Join(methodPaths(matches), " or "))
		}
	}
	return chosen, nil
}

// matchMethods returns the method with that full name or, failing that, those whose names end so.
func matchMethods(methods []protoreflect.MethodDescriptor, name string) (matches []protoreflect.MethodDescriptor) {
	suffix := "." + strings.TrimPrefix(strings.ReplaceAll(name, "/", "."), ".")
	for _, method := range methods {
		if full := "." + string(method.FullName()); full == suffix {
			return []protoreflect.MethodDescriptor{method}
		} else if strings.HasSuffix(full, suffix) {
			matches = append(matches, method)
		}
	}
	return matches
}

// failure says why no version would do.
func (s *methodSearch) failure() error {
	if s.unreadable != nil {
		return s.unreadable
	}
	for i, step := range s.steps {
		if len(matchMethods(s.seen, step.name)) > 0 {
			continue
		}
		if i == 0 {
			return usageError("%s has no method %s; %s", s.source(), step.name, s.inventory())
		}
		if _, err := os.Stat(step.name); err == nil {
			return usageError("%s is not JSON; to read the requests from that file, pass %s",
				step.name, plaintext.ShellWord("@"+step.name))
		}
		return usageError("%s is not JSON, and %s has no such method; %s", step.name, s.source(), s.inventory())
	}
	return usageError("no one protocol version of the plugin has all of these methods, and a process serves only one version")
}

// source names what is to blame for a missing method.
func (s *methodSearch) source() string {
	if len(s.undescribed) > 0 || s.fromSet && len(s.seen) == 0 {
		return "the --descriptor-set"
	}
	return "the plugin"
}

// inventory lists the methods that could have been called, and the services whose methods are
// unknown.
func (s *methodSearch) inventory() string {
	var parts []string
	if len(s.undescribed) > 0 {
		parts = append(parts, "it lacks the plugin's "+strings.Join(s.undescribed, ", ")+", so pass a set that is built from the plugin's .proto files")
	}
	if len(s.seen) > 0 {
		parts = append(parts, "it has:\n\t"+strings.Join(methodPaths(s.seen), "\n\t"))
	}
	return cmp.Or(strings.Join(parts, "; "), "it has no methods at all")
}

func methodPaths(methods []protoreflect.MethodDescriptor) (paths []string) {
	for _, method := range methods {
		paths = append(paths, methodPath(method))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func methodPath(method protoreflect.MethodDescriptor) string {
	return string(method.Parent().FullName()) + "/" + string(method.Name())
}
