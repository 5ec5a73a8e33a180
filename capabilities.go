package goplugin

import (
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Capabilities is what the other side said about itself at the start.
type Capabilities struct {
	// Known is false for a foreign peer, which says nothing.
	Known bool
	// Name and Version come from [WithInfo].
	Name, Version string
	// Services maps each service's full name to the methods that it was built
	// with. One of those may still be unimplemented.
	Services map[string][]string
	// Features come from [WithFeatures].
	Features []string
}

// Support is the answer to a question about [Capabilities].
type Support int

// The answers.
const (
	SupportUnknown Support = iota
	SupportNo
	SupportYes
)

// String returns "yes", "no" or "unknown".
func (s Support) String() string {
	switch s {
	case SupportYes:
		return "yes"
	case SupportNo:
		return "no"
	default:
		return "unknown"
	}
}

// Service reports whether the other side serves a service, given its full name.
func (c Capabilities) Service(service string) Support {
	_, ok := c.Services[service]
	return c.answer(ok)
}

// Method reports whether the other side was built with a method, named as in the .proto file.
func (c Capabilities) Method(service, method string) Support {
	return c.answer(slices.Contains(c.Services[service], method))
}

// Feature reports whether the other side declared a feature.
func (c Capabilities) Feature(feature string) Support {
	return c.answer(slices.Contains(c.Features, strings.ToValidUTF8(feature, "\uFFFD"))) // The greeting made the same repair.
}

func (c Capabilities) answer(yes bool) Support {
	switch {
	case !c.Known:
		return SupportUnknown
	case yes:
		return SupportYes
	default:
		return SupportNo
	}
}

func capabilitiesOf(hello *wire.Hello) Capabilities {
	if hello == nil {
		return Capabilities{}
	}
	c := Capabilities{
		Known: true, Name: hello.GetName(), Version: hello.GetVersion(),
		Services: map[string][]string{}, Features: slices.Clone(hello.GetFeatures()),
	}
	for _, s := range hello.GetServices() {
		c.Services[s.GetName()] = slices.Clone(s.GetMethods())
	}
	return c
}
