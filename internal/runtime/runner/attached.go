package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// Attach uses the running process that stored attach details lead to. It never signals that process.
type Attach struct{ Details string }

// Prepare implements [Runner].
func (a Attach) Prepare(r Request) (Process, *fault.LaunchError) {
	details, err := attach.Decode(a.Details)
	if err != nil {
		return nil, fault.Failed(fault.PhaseConfigure, err)
	}
	p, failure := prepareAttached(r, details)
	if failure != nil {
		return nil, failure
	}
	return p, nil
}

// attached is the [Process] of a plugin that this host did not start.
type attached struct {
	sockets
	request  Request
	details  attach.Details
	protocol dialect.Protocol
	// reopened reads the output of a plugin that an earlier host launched, where that is possible.
	reopened *process.Output
	// running means that the host has left the process running, so that its directory must stay.
	running bool
	// claimed means that the process has its entry in claims.
	claimed bool
}

func prepareAttached(r Request, details attach.Details) (*attached, *fault.LaunchError) {
	var served []int
	for _, described := range details.Protocols {
		if dialect.Described(described).SameFamily(r.Offered[0]) {
			served = append(served, described.Version)
		}
	}
	if len(served) == 0 {
		return nil, fault.Failed(fault.PhaseHandshake, fmt.Errorf("the running plugin was built for another host: it does not serve %s", r.Offered[0].FamilyName()))
	}
	version, shared := handshake.Negotiate(served, r.Offered.Versions())
	if !shared {
		return nil, fault.Failed(fault.PhaseHandshake, r.versionError(served))
	}
	p := &attached{request: r, details: details, protocol: r.Offered.At(version)}
	if details.TLS != nil {
		identity, err := details.TLS.Host()
		if err != nil {
			return nil, fault.Failed(fault.PhaseConfigure, err)
		}
		p.secure(identity)
		p.trust(details.TLS.PluginCertificate)
	} else if !r.dialect().Traits().ForeignAttach && !r.Plaintext {
		return nil, fault.Failed(fault.PhaseConfigure, errors.New("the attach details have no TLS keys; allow that with goplugin.WithInsecurePlaintext"))
	}
	if err := p.makeDir(r); err != nil {
		return nil, fault.Failed(fault.PhaseConnect, err)
	}
	return p, nil
}

func (p *attached) Start(context.Context, string) (Found, *fault.LaunchError) {
	d := p.details
	if dir := p.earlierDir(); dir != "" {
		p.reopened = process.Reopen(dir, p.request.Output.Stdout(), p.request.Output.Stderr())
		// An earlier host gave the directory to the plugin's user, who must be able to call this host too.
		if uid, known := transport.OwnerOf(dir); known && os.Geteuid() == 0 {
			if err := p.giveTo(uid, -1); err != nil {
				return Found{}, fault.Failed(fault.PhaseConnect, err)
			}
		}
	}
	return Found{PID: d.PID, Protocol: p.protocol, Network: d.Network, Address: d.Address, Command: p.request.Command, Attached: true, Debugged: !d.Launched}, nil
}

// earlierDir returns the socket directory that an earlier host made for the plugin. The details
// are only text that someone stored, so it returns "" for a path that no host could have made.
func (p *attached) earlierDir() string {
	d := p.details
	if !transport.IsOwnDir(d.Dir) || d.Network == "unix" && filepath.Dir(d.Address) != d.Dir {
		return ""
	}
	return d.Dir
}

func (p *attached) Unreachable(err error) *fault.LaunchError {
	err = fmt.Errorf("cannot attach at %s; check that the plugin is still running: %w", p.details.Address, err)
	return fault.Failed(fault.PhaseConnect, plaintext.Error(err))
}

func (p *attached) Connected(ctx context.Context, conn Connection) error {
	conn.Follow() // The connection is the only sign of the process's end.
	return p.protocol.Dialect().Attach(ctx, conn.Plugin)
}

func (p *attached) Details() (attach.Details, error) { return p.withKeys(p.details) }

func (*attached) Exited() <-chan struct{} { return nil }

func (p *attached) Disconnected() string {
	p.awaitLastOutput()
	return "the connection to the attached plugin was lost"
}

// awaitLastOutput waits for the plugin's shutdown hooks, which may still log and call
// the host. The wait is bounded, because a child of the plugin can hold the pipe for ever.
func (p *attached) awaitLastOutput() {
	if p.reopened != nil {
		wait.For(p.reopened.Ended(), p.request.ExitWait/2)
	}
}

func (*attached) Interrupt() {}

func (p *attached) Kill() process.Exit {
	if p.reopened != nil {
		p.reopened.Close()
	}
	return unknownExit
}

func (p *attached) Stop(intent Intent, conn Connection) error {
	defer p.Kill()
	// Only a plugin that a host launched is for a host to stop.
	p.running = intent != Close || !p.details.Launched
	if p.running {
		return nil
	}
	switch asked, gone := p.request.askToExit(conn, conn.Lost); {
	case gone:
		p.awaitLastOutput()
	case asked:
		p.running = true
		return fmt.Errorf("attached %s (pid %d) did not shut down within %v, and is still running", p.request.side(), p.details.PID, p.request.ExitWait)
	}
	return nil
}

func (p *attached) Release() {
	if p.claimed {
		claims.Delete(p.details.Address)
	}
	p.removeDir(p.request.Output)
	// A failed attach must not cut off a plugin that is alive, so its socket is tried first.
	if dir := p.earlierDir(); dir != "" && !p.running && !transport.Listening(p.details.Network, p.details.Address) {
		reportRemoval(p.request.Output, transport.RemoveSockets(dir))
	}
}
