package conform

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// unheardOf is a version that no plugin serves.
const unheardOf = 987654321

func (c *checker) checkCookie(ctx context.Context) Result {
	protocol := c.family.Protocol
	fix := fmt.Sprintf("Before anything else, unless %s is %q, say on stderr that this is a plugin and exit with status 1.", protocol.CookieKey, protocol.CookieValue)
	for _, test := range []struct{ when, cookie string }{
		{"without the cookie", ""},
		{"with a wrong cookie", "not-" + protocol.CookieValue},
	} {
		o := c.usual()
		o.cookie = test.cookie
		i, err := c.launch(ctx, o)
		switch _, malformed := errors.AsType[malformedError](err); {
		case err == nil:
			i.Stop()
			fallthrough
		case malformed:
			return fail(fix, "%s, it printed a handshake", test.when)
		case !errors.Is(err, probe.ErrExited):
			return fail(fix, "%s, %v", test.when, err)
		case i.Exit().Code <= 0:
			return fail(fix, "%s, it ended with %s", test.when, i.Ending())
		}
	}
	return pass("refuses to start without %s, and with a wrong one", protocol.CookieKey)
}

func (c *checker) checkHandshake(ctx context.Context) Result {
	form := "1|VERSION|unix|SOCKET|grpc|CERTIFICATE, or the same with tcp|127.0.0.1:PORT,"
	if !c.traits.Negotiates {
		form = "the number of a port on 127.0.0.1"
	}
	fix := "Once listening, print " + form + " and a newline on stdout, and flush it."
	i, err := c.launch(ctx, c.usual())
	if errors.Is(err, probe.ErrExited) {
		return fail("Check that the cookie is the plugin's, and that it has the --arg and --env that it needs. "+fix, "%v", err)
	} else if err != nil {
		return fail(fix, "%v", err)
	}
	c.main = i
	if i.banner != nil {
		return fail("Print nothing on stdout before the handshake, since other hosts read only the first line. Log to stderr.",
			"it printed %.60q before its handshake", *i.banner)
	}
	return pass("announces gRPC on a local %s socket", i.Network)
}

func (c *checker) checkNegotiation(ctx context.Context) Result {
	const fix = "Read " + handshake.EnvVersions + ", a comma-separated list in any order, and announce the highest of them " +
		"that the plugin serves. If it serves none of them, announce its own lowest."
	// A plugin may refuse by exiting. An old Terraform provider refuses by announcing a version
	// that it has only over net/rpc.
	version, err := c.choose(ctx, []int{unheardOf})
	switch announced := err == nil || errors.Is(err, handshake.ErrNetRPC); {
	case announced && version == unheardOf:
		return fail(fix, "offered only version %d, it claimed to serve it", unheardOf)
	case !announced && !errors.Is(err, probe.ErrExited):
		return fail(fix, "offered only version %d: %v", unheardOf, err)
	}
	served := c.family.Versions
	if c.family.Guessed {
		served = c.findVersions(ctx)
	}
	ascending := append(slices.Clone(served), unheardOf)
	descending := slices.Clone(ascending)
	slices.Reverse(descending)
	offers := [][]int{ascending, descending}
	for _, version := range served {
		offers = append(offers, []int{version})
	}
	for _, versions := range offers {
		want, _ := handshake.Negotiate(served, versions)
		if got, err := c.choose(ctx, versions); err != nil {
			return fail(fix, "offered %v: %v", versions, err)
		} else if got != want {
			return fail(fix, "offered %v, it chose %d and not %d", versions, got, want)
		}
	}
	return pass("picks the highest shared version from %v", served)
}

// findVersions returns the versions that the plugin serves over gRPC. It withdraws each
// version that the plugin picks, until the plugin picks none that is on offer.
func (c *checker) findVersions(ctx context.Context) []int {
	served, rest, picked := []int{c.main.Version}, slices.Clone(c.family.Versions), c.main.Version
	for range probe.MaxVersions - 1 {
		rest = slices.DeleteFunc(rest, func(v int) bool { return v == picked })
		if len(rest) == 0 {
			break
		}
		var err error
		if picked, err = c.choose(ctx, rest); !slices.Contains(rest, picked) || err != nil && !errors.Is(err, handshake.ErrNetRPC) {
			break
		}
		if err == nil {
			served = append(served, picked)
		}
	}
	slices.Sort(served)
	return served
}

func (c *checker) checkCertificate(ctx context.Context) Result {
	if c.main.Certificate == nil {
		return fail("When "+handshake.EnvClientCert+" is set, make a certificate for localhost, serve TLS with it, and put it in the "+
			"handshake's sixth field, as DER in base64 with no padding. For a host that allows plaintext, check with --plaintext.",
			"it announced none, so any process that reaches its socket can call it")
	}
	if err := verifyAsOtherHosts(c.main.Certificate); err != nil {
		return fail("Give the certificate the DNS name localhost, the extended usages for both server and client, and dates around the present.",
			"other hosts would refuse it: %v", err)
	}
	o := c.usual()
	o.secure = false
	// A plugin may insist on TLS, and exit.
	if line, err := c.announce(ctx, o); err == nil && line.Certificate != nil {
		return fail("When "+handshake.EnvClientCert+" is not set, leave the sixth field empty and serve plaintext, or exit.",
			"it announced one to a host that sent none, which crashes Terraform")
	}
	return pass("announces one for localhost, only when the host has sent its own")
}
