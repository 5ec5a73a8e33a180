package runner

import (
	"context"
	"fmt"
	"net"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// Confined runs the command's file in a sandbox. The sandbox itself comes
// as two functions, so that a host that uses none links none.
type Confined struct {
	// Check reports a policy that is wrong.
	Check func() error
	// Start starts the child. hostAddress is where the host serves the child's calls.
	Start func(config process.Config, hostAddress string) (ConfinedChild, error)
}

// ConfinedChild is a child in a sandbox.
type ConfinedChild interface {
	child
	// Dial connects to an address that the child has named, if the child could have connected there itself.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	// Release waits until the sandbox has emptied the child's directory. Call it after Done.
	Release()
}

// Prepare implements [Runner].
func (c Confined) Prepare(r Request) (Process, *fault.LaunchError) {
	err := c.Check()
	if err != nil {
		return nil, fault.Failed(fault.PhaseConfigure, err)
	}
	r.Command.Path, err = process.Resolve(r.Command.Path)
	if err != nil {
		return nil, fault.Failed(fault.PhaseExec, err)
	}
	if r.Relay != nil {
		r.Relay.confine()
	}
	p := &confined{started: make(chan struct{})}
	var failure *fault.LaunchError
	p.Process, failure = prepareChild(r, func(config process.Config) (_ child, err error) {
		p.child, err = c.Start(config, p.hostAddress)
		return p.child, err
	})
	if failure != nil {
		return nil, failure
	}
	return p, nil
}

// confined is a launched process whose sandbox decides which addresses the host may dial.
type confined struct {
	Process
	hostAddress string
	// child is valid once started is closed, and is nil if the start failed.
	child   ConfinedChild
	started chan struct{}
}

func (p *confined) Start(ctx context.Context, hostAddress string) (Found, *fault.LaunchError) {
	defer close(p.started)
	p.hostAddress = hostAddress
	return p.Process.Start(ctx, hostAddress)
}

func (p *confined) Release() {
	if p.child != nil {
		p.child.Release()
	}
	p.Process.Release()
}

func (p *confined) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	select {
	case <-p.started:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p.child == nil {
		return nil, fmt.Errorf("the plugin did not start: %w", net.ErrClosed)
	}
	return p.child.Dial(ctx, network, address)
}
