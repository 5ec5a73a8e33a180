package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/cli/probe"
)

// methodSearch looks for a method by the end of its name, one protocol version at a time.
type methodSearch struct {
	name string
	seen []string
	// unreadable is why a service, which may have the method, could not be read.
	unreadable error
}

// in returns nil if the session has no such method.
func (s *methodSearch) in(ctx context.Context, plugin *probe.Plugin, session probe.Session) (protoreflect.MethodDescriptor, error) {
	ctx, cancel := context.WithTimeout(ctx, plugin.Timeout)
	defer cancel()
	schema := plugin.Schema(ctx, session)
	defer schema.Close()
	services, err := schema.Services()
	if err != nil {
		return nil, err
	}
	suffix := "." + strings.TrimPrefix(strings.ReplaceAll(s.name, "/", "."), ".")
	var match protoreflect.MethodDescriptor
	var matches []string
	for _, name := range services {
		service, err := schema.Service(name)
		if err != nil {
			s.unreadable = cmp.Or(s.unreadable, err)
			continue
		}
		for _, method := range probe.Methods(service) {
			s.seen = append(s.seen, methodPath(method))
			if full := "." + string(method.FullName()); full == suffix {
				return method, nil
			} else if strings.HasSuffix(full, suffix) {
				match, matches = method, append(matches, methodPath(method))
			}
		}
	}
	if len(matches) > 1 {
		return nil, usageError("%s is ambiguous; use %s", s.name, strings.Join(matches, " or "))
	}
	return match, nil
}

func (s *methodSearch) failure() error {
	if s.unreadable != nil {
		return s.unreadable
	}
	slices.Sort(s.seen)
	return usageError("the plugin has no method %s; it has:\n\t%s", s.name, strings.Join(slices.Compact(s.seen), "\n\t"))
}

func methodPath(method protoreflect.MethodDescriptor) string {
	return string(method.Parent().FullName()) + "/" + string(method.Name())
}
