package conform

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

func (c *checker) checkHello(ctx context.Context) Result {
	g, err := c.admit(ctx, c.usual(), c.host)
	switch code := status.Code(err); {
	case code == codes.Unimplemented:
		return skip("it does not answer Hello, so it has none of goplugin's extensions")
	case code == codes.FailedPrecondition && c.Description == nil:
		return warn("List the host services that the plugin requires in its description.",
			"it refused the host: %s", messageOf(err))
	case err != nil:
		return fail("Answer "+wire.MethodHello+" with a Hello, or with UNIMPLEMENTED. List each host service that the plugin requires in its description.",
			"the greeting failed with %s", describe(err))
	}
	c.greeted = g
	if g.hello.GetHandleOwner() == 0 {
		return fail("Set handle_owner to a random number other than 0.", "its Hello has no handle_owner")
	}
	listed := serviceNames(g.hello)
	if len(listed) == 0 {
		return fail(listServices, "its Hello lists no service")
	}
	if result, found := c.compareWithReflection(ctx, g); found {
		return result
	}
	return pass("introduces itself as %q, with %v", g.hello.GetName(), listed)
}

const listServices = "List every service of the chosen version in Hello, by its full name and with its methods. A host refuses to dispense any other."

func serviceNames(hello *wire.Hello) (names []string) {
	for _, service := range hello.GetServices() {
		names = append(names, service.GetName())
	}
	return sorted(names)
}

func sorted[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// compareWithReflection looks for a difference. What reflection cannot tell has been reported by
// its own check.
func (c *checker) compareWithReflection(ctx context.Context, g *guest) (_ Result, found bool) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	schema := probe.Reflect(ctx, g.conn)
	reflected, _ := schema.Services()
	for _, name := range reflected {
		if !slices.Contains(serviceNames(g.hello), name) {
			return fail(listServices, "reflection shows %s, which its Hello does not list", name), true
		}
	}
	for _, service := range g.hello.GetServices() {
		descriptor, err := schema.Service(service.GetName())
		if err != nil {
			continue
		}
		var methods []string
		for _, method := range probe.Methods(descriptor) {
			methods = append(methods, string(method.Name()))
		}
		if listed := sorted(service.GetMethods()); !slices.Equal(listed, sorted(methods)) {
			return warn("List each method by its name in the .proto file. A host's Capabilities answer from that list.",
				"its Hello gives %s the methods %v, and reflection shows %v", service.GetName(), listed, sorted(methods)), true
		}
	}
	return Result{}, false
}

func (c *checker) checkDescription(context.Context) Result {
	d, hello := c.Description, c.greeted.hello
	if d == nil {
		return warn("When "+handshake.EnvDescribe+" is set, print the description as one line of JSON, and exit. Hosts do not need it.",
			"it prints none, so the goplugin command needs --cookie")
	}
	if d.Format != 1 {
		return fail(`Start the description with {"goplugin":1.`, "its format is %d", d.Format)
	}
	protocol := c.family.Protocol
	protocol.Version = c.greeted.Version
	if !c.traits.Negotiates {
		protocol.Version = c.family.Versions[0] // The handshake names none.
	}
	// A plugin with several families may serve them all at a version that they share.
	services := sorted(c.Services(protocol))
	var shared []string
	for _, described := range d.Protocols {
		if described.Version == protocol.Version {
			shared = append(shared, described.Services...)
		}
	}
	if slices.Equal(sorted(shared), serviceNames(hello)) {
		services = sorted(shared)
	}
	for _, field := range []struct {
		name               string
		described, greeted []string
	}{
		{"name", []string{d.Name}, []string{hello.GetName()}},
		{"version", []string{d.Version}, []string{hello.GetVersion()}},
		{"features", sorted(d.Features), sorted(hello.GetFeatures())},
		{"services", services, serviceNames(hello)},
	} {
		if !slices.Equal(field.described, field.greeted) {
			return fail("Make the description and Hello from the same data.", "it has the %s %q, and Hello has %q", field.name, field.described, field.greeted)
		}
	}
	return pass("agrees with Hello")
}

func (c *checker) checkVersions(ctx context.Context) Result {
	const fix = "End the handshake with |false| and all the plugin's versions, separated by commas, if " + handshake.EnvHost +
		" is the first 16 hexadecimal digits of the SHA-256 of " + handshake.EnvClientCert + ". Otherwise print six fields."
	served := sorted(c.greeted.Served)
	switch described := c.DescribedVersions(c.family.Protocol); {
	case len(served) == 0:
		return warn(fix, "its handshake lists none, so a host cannot say which side to upgrade")
	case !slices.Contains(served, c.greeted.Version):
		return fail(fix, "its handshake chooses %d, and lists only %v", c.greeted.Version, served)
	case c.Description != nil && !slices.Equal(served, sorted(described)):
		return fail(fix, "its handshake lists %v, and its description %v", served, sorted(described))
	}
	// A foreign host passes on the variable that its own host gave it. A plugin that needs a
	// goplugin host may exit.
	o := c.usual()
	o.extended, o.env = false, []string{handshake.EnvHost + "=" + handshake.HostToken("another launch", "")}
	if line, err := c.announce(ctx, o); err == nil && len(line.Served) > 0 {
		return fail(fix, "it took a foreign host for goplugin's, because of an inherited %s", handshake.EnvHost)
	}
	return pass("lists %v in its handshake, only to a goplugin host", served)
}

func (c *checker) checkRequirements(ctx context.Context) Result {
	const fix = "If the host's Hello lacks a service that the description requires, fail the call with FAILED_PRECONDITION, and name the service."
	required := c.required()
	if len(required) == 0 {
		return pass("requires no host service")
	}
	g, err := c.invite(ctx, c.usual(), c.host)
	if err != nil {
		return fail(fix, "%v", err)
	}
	defer g.close()
	switch err := c.call(ctx, g, wire.MethodHello, c.greeting(g, required[1:]), new(wire.Hello)); {
	case err == nil:
		return fail(fix, "it accepted a host without %s", required[0])
	case status.Code(err) != codes.FailedPrecondition || !strings.Contains(messageOf(err), required[0]):
		return fail(fix, "it answered a host without %s with %s", required[0], describe(err))
	}
	return pass("refuses a host without %s", required[0])
}
