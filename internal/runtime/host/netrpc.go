package host

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// brokerRecheck is how often a drain counts the broker's connections, whose ends nothing reports.
const brokerRecheck = 10 * time.Millisecond

// ConnectNetRPC makes the first round trip with a plugin that serves net/rpc.
type ConnectNetRPC func(*conn.Link, net.Conn, *logs.Output) (conn.NetRPC, error)

// connectNetRPC is the rest of [Session.connect] for a plugin that serves net/rpc.
func (s *Session) connectNetRPC(ctx context.Context) *fault.LaunchError {
	if err := s.checkNetRPCOptions(); err != nil {
		return fault.Failed(fault.PhaseHandshake, err)
	}
	transport := s.link.Params().Transport
	raw, err := transport.Connect(ctx, s.found.Network, s.found.Address)
	if err != nil {
		return s.process.Unreachable(err)
	}
	hangUp := func() { _ = raw.Close() } // The launch has failed already.
	keep := context.AfterFunc(ctx, hangUp)
	client, err := s.config.NetRPC(s.link, transport.SecureClient(raw), s.output)
	if err == nil {
		s.netRPCDrained = sync.OnceValue(s.drainNetRPC)
		s.link.UseNetRPC(client)
	}
	if !keep() {
		return fault.Failed(fault.PhaseConnect, runner.Interrupted(ctx, "it did not answer the first call"))
	}
	if err != nil {
		hangUp()
		return s.process.Unreachable(err)
	}
	return nil
}

// checkNetRPCOptions refuses the options whose promise would silently not be kept.
func (s *Session) checkNetRPCOptions() error {
	switch {
	case s.config.Outlive:
		return errors.New("it speaks net/rpc, and no later host could attach to it; remove WithOutliveHost")
	case s.plugin.config.MaxCalls > 0:
		return errors.New("it speaks net/rpc, whose nested calls would deadlock under a limit; " +
			"remove WithMaxConcurrentCalls")
	}
	return nil
}

// keepProtocol refuses a process that the clients of the plugin's first process could not call.
func (p *Plugin) keepProtocol(netRPC bool) error {
	p.netRPC.CompareAndSwap(nil, &netRPC)
	if *p.netRPC.Load() == netRPC {
		return nil
	}
	return errors.New("it does not speak the protocol of the process before, one being net/rpc and the other gRPC; " +
		"close the plugin and launch it again")
}

// drainNetRPC is [Session.Drain] for a plugin that serves net/rpc.
//
// Calls through the broker cannot be seen, so their connections stand for them. A plugin may keep one
// open for life, so that wait is always bounded, and Close does without it.
func (s *Session) drainNetRPC() <-chan struct{} {
	calls, drained := s.link.Drain(), make(chan struct{})
	s.link.Go(func(life context.Context) {
		select {
		case <-calls:
		case <-life.Done():
			return
		}
		defer close(drained)
		ctx, cancel := wait.WithTimeout(life, cmp.Or(s.config.DrainTimeout, s.config.Grace), nil)
		defer cancel()
		for ctx.Err() == nil && !s.plugin.dismissed.Load() && s.link.NetRPC().HasBrokered() {
			wait.For(ctx.Done(), brokerRecheck)
		}
	})
	return drained
}

// dismissNetRPC is needed because stubs call their process without asking the supervisor.
func (p *Plugin) dismissNetRPC() {
	p.dismissed.Store(true)
	p.live.mu.Lock()
	defer p.live.mu.Unlock()
	for s := range p.live.connected {
		if client := s.link.NetRPC(); client != nil {
			client.Dismiss()
		}
	}
}
