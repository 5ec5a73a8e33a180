// Package conform checks that a plugin in any language gets the launch protocol
// right. It plays the host by hand, so that it can also play a wrong one.
package conform

import (
	"context"
	"fmt"
	"iter"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/cli/probe"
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
	host   mtls.Identity
	// dirs hold the sockets of the processes, most of which are killed before they can clean up.
	dirs []string
	// engine is the address that a Pulumi plugin is given.
	engine string
	// main is the process that the checks of gRPC share. It is nil until its handshake is good.
	main *instance
}

// Checks runs each check in turn, on the plugin's first family. An error means that
// the checks themselves could not go on, and comes last.
func Checks(ctx context.Context, plugin *probe.Plugin) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		c := &checker{Plugin: plugin, family: plugin.Families[0]}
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
	// needs return why the check cannot run, or nothing.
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
	goPlugin := unless(c.isPulumi, "Pulumi's protocol has none")
	secure := unless(func() bool { return c.Plaintext }, "--plaintext was given")
	started := unless(func() bool { return c.main == nil }, "it needs a handshake")
	connected := unless(func() bool { return c.main.conn == nil }, "it needs a connection")
	announced := unless(func() bool { return c.main.Certificate == nil }, "it needs a certificate")
	type needs = []func() string
	return []check{
		{"cookie", c.checkCookie, needs{goPlugin}},
		{"handshake", c.checkHandshake, nil},
		{"negotiation", c.checkNegotiation, needs{goPlugin, started}},
		{"certificate", c.checkCertificate, needs{goPlugin, secure, started}},
		{"connection", c.checkConnection, needs{started}},
		{"authentication", c.checkAuthentication, needs{goPlugin, secure, started, announced, connected}},
		{"health", c.checkHealth, needs{goPlugin, started, connected}},
		{"reflection", c.checkReflection, needs{started, connected}},
		{"shutdown", c.checkShutdown, needs{started, connected}},
	}
}

func (c *checker) isPulumi() bool { return c.family.Protocol.Preset == goplugin.PresetPulumi }
