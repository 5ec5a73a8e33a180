package bridge

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

const defaultGrace = 5 * time.Second

// Common collects the options that hosts and plugins both have.
type Common struct {
	Endpoint conn.Config
	Grace    time.Duration
	Outlive  bool
	// Errs has an error for each bad option.
	Errs []error
}

// NewCommon returns the defaults.
func NewCommon() Common {
	errors := fault.Codec{Sentinels: map[string]error{}}
	return Common{Endpoint: conn.Config{Errors: errors}, Grace: defaultGrace}
}

// Invalid records a bad option.
func (c *Common) Invalid(format string, args ...any) {
	c.Errs = append(c.Errs, fmt.Errorf(format, args...))
}

// Given reports whether an option is there, and records an error if the option is nil.
func (c *Common) Given(option any) bool {
	if option == nil {
		c.Invalid("an option is nil; leave it out")
	}
	return option != nil
}

// NamedEndpoint returns the endpoint's settings, with the executable's name unless it has another.
func (c *Common) NamedEndpoint() conn.Config {
	endpoint := c.Endpoint
	endpoint.Name = cmp.Or(endpoint.Name, runner.NameOf(os.Args[0]))
	return endpoint
}

// ExitWait is the time that a process gets to exit.
func (c *Common) ExitWait() time.Duration { return max(c.Grace, time.Second) }
