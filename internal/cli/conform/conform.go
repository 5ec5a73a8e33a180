// Package conform checks that a plugin in any language gets the launch protocol
// right. It plays the host without the runtime, so that it can also play a host that the plugin must refuse.
package conform

import (
	"context"
	"fmt"
	"iter"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
)

// Status is the outcome of a check.
type Status string

// The outcomes. Only Fail is a breach of the protocol.
const (
	Pass Status = "pass"
	Warn Status = "warn"
	Fail Status = "fail"
	Skip Status = "skip"
)

// Result is one line of the report.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is set for Warn and Fail.
	Fix string `json:"fix,omitempty"`
}

func pass(format string, args ...any) Result {
	return Result{Status: Pass, Detail: fmt.Sprintf(format, args...)}
}

func fail(fix, format string, args ...any) Result {
	return Result{Status: Fail, Detail: fmt.Sprintf(format, args...), Fix: fix}
}

func skip(why string) Result { return Result{Status: Skip, Detail: why} }

// checker has what the checks learn from one another.
type checker struct {
	*probe.Plugin
	family probe.Family
	traits dialect.Traits
	host   mtls.Identity
	// dirs hold the sockets of the processes, most of which are killed before they can clean up.
	dirs []string
	// hostAddress is where the checker listens, if the protocol passes a host's address to the plugin.
	hostAddress string
	// main is the process that the checks of gRPC share. It is nil until its handshake is good.
	main *instance
}

// Checks runs each check in turn, on the plugin's first family. An error means that
// the checks themselves could not go on, and comes last.
func Checks(ctx context.Context, plugin *probe.Plugin) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		c := &checker{Plugin: plugin, family: plugin.Families[0], traits: plugin.Families[0].Dialect.Traits()}
		release, err := c.prepare()
		if err != nil {
			yield(Result{}, err)
			return
		}
		defer release()
		for _, check := range c.plan() {
			result := skip(check.skip())
			if result.Detail == "" {
				result = check.run(ctx)
			}
			if result.Name = check.name; ctx.Err() != nil {
				yield(Result{}, ctx.Err())
				return
			}
			if !yield(result, nil) {
				return
			}
		}
	}
}

type check struct {
	name string
	run  func(context.Context) Result
	// needs are the check's conditions. Each returns why it is not met, or "" if it is.
	needs []func() string
}

func (c check) skip() string {
	for _, need := range c.needs {
		if why := need(); why != "" {
			return why
		}
	}
	return ""
}

func (c *checker) plan() []check {
	unless := func(unmet func() bool, why string) func() string {
		return func() string {
			if unmet() {
				return why
			}
			return ""
		}
	}
	has := func(trait bool) func() string {
		return unless(func() bool { return !trait }, "the "+c.traits.Preset+" protocol has none")
	}
	negotiates, private := has(c.traits.Negotiates), has(c.traits.PrivateSockets)
	secure := unless(func() bool { return c.Plaintext }, "--plaintext was given")
	started := unless(func() bool { return c.main == nil }, "it needs a handshake")
	connected := unless(func() bool { return c.main.conn == nil }, "it needs a connection")
	announced := unless(func() bool { return c.main.Certificate == nil }, "it needs a certificate")
	type needs = []func() string
	return []check{
		{"cookie", c.checkCookie, needs{negotiates}},
		{"handshake", c.checkHandshake, nil},
		{"negotiation", c.checkNegotiation, needs{negotiates, started}},
		{"certificate", c.checkCertificate, needs{private, secure, started}},
		{"connection", c.checkConnection, needs{started}},
		{"authentication", c.checkAuthentication, needs{private, secure, started, announced, connected}},
		{"health", c.checkHealth, needs{has(c.traits.SideServices), started, connected}},
		{"reflection", c.checkReflection, needs{started, connected}},
		{"shutdown", c.checkShutdown, needs{started, connected}},
	}
}
