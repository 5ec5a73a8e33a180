// Package conform checks that a plugin in any language gets the launch protocol right, and
// goplugin's extensions too if it has them. It plays the host without the runtime, so that it can
// also play a host that the plugin must refuse.
package conform

import (
	"context"
	"fmt"
	"iter"
	"runtime"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/plaintext"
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

func warn(fix, format string, args ...any) Result {
	return Result{Status: Warn, Detail: fmt.Sprintf(format, args...), Fix: fix}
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
	// hostAddress is where the checker listens, if the protocol passes a host's address to the
	// plugin.
	hostAddress string
	// main is the process that the checks of gRPC share. It is nil until its handshake is good.
	main *instance
	// greeted is the process that the checks of the extensions share. It is nil unless it has
	// answered Hello.
	greeted *guest
	// callsBack means that the plugin has called its host.
	callsBack bool
}

// Checks runs each check in turn, on each of the plugin's families. An error means that the checks
// themselves could not go on, and comes last.
func Checks(ctx context.Context, plugin *probe.Plugin) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		for _, family := range plugin.Families {
			c := &checker{Plugin: plugin, family: family, traits: family.Dialect.Traits()}
			if !c.run(ctx, yield) {
				return
			}
		}
	}
}

// run yields the results of one family, and reports whether to go on.
func (c *checker) run(ctx context.Context, yield func(Result, error) bool) bool {
	release, err := c.prepare()
	if err != nil {
		yield(Result{}, err)
		return false
	}
	defer release()
	for check := range c.plan {
		result := skip(check.skip())
		if result.Detail == "" {
			result = check.run(ctx)
		}
		if ctx.Err() != nil {
			yield(Result{}, ctx.Err())
			return false
		}
		result.Name = check.name
		if len(c.Families) > 1 {
			result.Detail = plaintext.Line(c.family.Protocol.Family) + ": " + result.Detail
		}
		if !yield(result, nil) {
			return false
		}
	}
	return true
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

// unless returns a check's condition.
func unless(unmet func() bool, why string) func() string {
	return func() string {
		if unmet() {
			return why
		}
		return ""
	}
}

// plan yields each check once the one before it has run, because the first ones decide which others
// there are.
func (c *checker) plan(yield func(check) bool) {
	has := func(trait bool) func() string {
		return unless(func() bool { return !trait }, "the "+c.traits.Preset+" protocol has none")
	}
	negotiates, private := has(c.traits.Negotiates), has(c.traits.PrivateSockets)
	secure := unless(func() bool { return c.Plaintext }, "--plaintext was given")
	started := unless(func() bool { return c.main == nil }, "it needs a handshake")
	connected := unless(func() bool { return c.main.conn == nil }, "it needs a connection")
	announced := unless(func() bool { return c.main.Certificate == nil }, "it needs a certificate")
	signals := unless(func() bool { return runtime.GOOS == "windows" }, "Windows has none")
	unconfined := unless(func() bool { return c.Sandbox != nil }, "a sandbox ends the plugin itself when the host dies")
	callsBack := unless(func() bool { return !c.callsBack }, "it needs a call to the host")
	type needs = []func() string
	for _, basic := range []check{
		{"cookie", c.checkCookie, needs{negotiates}},
		{"handshake", c.checkHandshake, nil},
		{"negotiation", c.checkNegotiation, needs{negotiates, started}},
		{"certificate", c.checkCertificate, needs{private, secure, started}},
		{"connection", c.checkConnection, needs{started}},
		{"authentication", c.checkAuthentication, needs{private, secure, started, announced, connected}},
		{"health", c.checkHealth, needs{has(c.traits.SideServices), started, connected}},
		{"reflection", c.checkReflection, needs{started, connected}},
		{"shutdown", c.checkShutdown, needs{started, connected}},
		{"hello", c.checkHello, needs{started, connected}},
	} {
		if !yield(basic) {
			return
		}
	}
	for _, extension := range []check{
		{"description", c.checkDescription, nil},
		{"versions", c.checkVersions, needs{negotiates}},
		{"requirements", c.checkRequirements, needs{unless(func() bool { return c.Description == nil }, "it needs a description")}},
		{"start", c.checkStart, nil},
		{"handles", c.checkHandles, nil},
		{"abandon", c.checkAbandon, nil},
		{"lanes", c.checkLanes, nil},
		{"draining", c.checkDraining, nil},
		{"stacks", c.checkStacks, nil},
		{"messages", c.checkMessages, nil},
		{"stopping", c.checkStopping, needs{signals}},
		{"callbacks", c.checkCallbacks, needs{signals, private, secure, announced, callsBack}},
		{"lifeline", c.checkLifeline, needs{signals, unconfined}},
	} {
		if c.greeted == nil || !yield(extension) {
			return
		}
	}
}
