package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/goplugin/goplugin/internal/inuse"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	// exitLag is how long after a failed first call an exit still explains that failure.
	exitLag = 250 * time.Millisecond
	// killWait bounds the wait for a killed process, which the kernel can hold in a dead file system.
	killWait = 10 * time.Second
)

// child is something that this host has started, with the methods of [process.Process].
type child interface {
	PID() int
	Done() <-chan struct{}
	Exit() process.Exit
	Kill()
	Interrupt()
	Abandon()
}

// launched is the [Process] of every runner that starts a child and reads its handshake.
type launched struct {
	sockets
	request Request
	start   func(process.Config) (child, error)

	// child is nil if start failed.
	child    child
	details  attach.Details
	detached bool
	// serves names the RPC system that the child has announced.
	serves string
	// releaseFiles lets an installer delete the child's package.
	releaseFiles func()
}

func prepareChild(r Request, start func(process.Config) (child, error)) (Process, *fault.LaunchError) {
	p := &launched{request: r, start: start, releaseFiles: func() {}}
	if r.dialect().Traits().PrivateSockets && !r.Plaintext {
		identity, err := mtls.NewIdentity()
		if err != nil {
			return nil, fault.Failed(fault.PhaseExec, err)
		}
		p.secure(identity)
	}
	if err := p.makeDir(r); err != nil {
		return nil, fault.Failed(fault.PhaseExec, err)
	}
	return p, nil
}

func (p *launched) Start(ctx context.Context, hostAddress string) (Found, *fault.LaunchError) {
	stdout := newHandshakeReader(p.request.dialect(), p.request.Output.Stdout())
	stdout.banner.Level, stdout.netRPC = p.request.Output.Level(), p.request.NetRPC
	config, err := p.config(hostAddress)
	if err == nil && (config.SHA256 == nil || config.InPlace) { // A sealed copy needs no other file.
		p.releaseFiles, err = inuse.Hold(config.Path)
	}
	if err == nil && ctx.Err() == nil {
		config.Stdout, config.Stderr, config.Cancel = stdout, p.request.Output.Stderr(), ctx.Done()
		p.child, err = p.start(config)
	}
	switch {
	case p.child == nil && ctx.Err() != nil:
		return Found{}, fault.Failed(fault.PhaseExec, Interrupted(ctx, "it was not started"))
	case err != nil:
		return Found{}, fault.Failed(fault.PhaseExec, err)
	}
	found, failure := p.awaitHandshake(ctx, stdout)
	if failure != nil {
		failure.Output = stdout.banner.String()
	} else {
		p.warnOfOpenPort(found, hostAddress)
	}
	return found, failure
}

// warnOfOpenPort speaks up if a host that gave up TLS has not got the private sockets that it
// may count on. Plugins choose TCP on Windows, and there the host falls back to TCP too.
func (p *launched) warnOfOpenPort(found Found, hostAddress string) {
	if p.tls != nil || p.request.Relay != nil || !p.request.dialect().Traits().PrivateSockets {
		return
	}
	for _, address := range []string{found.Address, hostAddress} {
		if handshake.CheckLocal("tcp", address) == nil {
			p.request.Output.Log(slog.LevelWarn, "any local user can connect to this TCP port, since goplugin.WithInsecurePlaintext has turned TLS off", "address", address)
		}
	}
}

func (p *launched) config(hostAddress string) (process.Config, error) {
	r, command := p.request, p.request.Command
	offer := dialect.Offer{
		Protocol: r.Offered[0], Versions: r.Offered.Versions(), Certificate: p.identity.Certificate,
		SocketDir: p.place.Dir, SocketGroup: r.SocketGroup,
	}
	if r.dialect().Traits().HostListens {
		offer.HostAddress = hostAddress
	}
	args, env := r.dialect().Offer(offer)
	env = append(env, dialect.Extend(offer, r.MaxMessage)...)
	if !command.sets(handshake.EnvLogLevel) {
		env = append(env, fmt.Sprintf("%s=%d", handshake.EnvLogLevel, r.Output.Level()))
	}
	var outerDir string
	if r.Relay != nil {
		env, outerDir = r.Relay.environ(p.place.Dir), r.Relay.Dir
	}
	digest, err := command.sha256()
	return process.Config{
		Path: command.Path, Args: slices.Concat(command.Args, args), WorkDir: command.Dir,
		Env:    slices.Concat(command.environ(), env),
		SHA256: digest, VerifyPackage: command.VerifyPackage, InPlace: command.InPlace || command.PinnedInPlace,
		Outlive: r.Outlive, StateDir: p.place.Dir, OuterDir: outerDir,
		Interruptible: r.dialect().Traits().StopsOnInterrupt,
		Customize:     command.customize(env), RunAs: p.giveTo,
		Warn: func(message string, args ...any) { r.Output.Log(slog.LevelWarn, message, args...) },
	}, err
}

func (p *launched) awaitHandshake(ctx context.Context, stdout *handshakeReader) (Found, *fault.LaunchError) {
	select {
	case <-stdout.done:
	case <-p.child.Done():
		if !wait.Closed(stdout.done) { // Otherwise the handshake says more than the exit does.
			return Found{}, p.exitedEarly(fault.PhaseHandshake, "without a handshake")
		}
	case <-ctx.Done():
		return Found{}, fault.Failed(fault.PhaseHandshake, Interrupted(ctx, "it stayed silent, with no handshake; check that it is a plugin"))
	}
	line := stdout.line
	// A plugin that has none of the host's versions announces its oldest, and may serve gRPC at a later one.
	if errors.Is(stdout.err, handshake.ErrNetRPC) && !p.request.Offered.Has(line.Version) {
		return Found{}, fault.Failed(fault.PhaseHandshake, p.request.versionError([]int{line.Version}))
	}
	if stdout.err != nil {
		return Found{}, fault.Failed(fault.PhaseHandshake, stdout.err)
	}
	protocol, err := p.accept(line)
	if err != nil {
		return Found{}, fault.Failed(fault.PhaseHandshake, err)
	}
	p.modern.Store(len(line.Served) > 0) // Only goplugin's plugins list their versions.
	p.trust(line.Certificate)
	p.serves = "gRPC"
	if line.NetRPC {
		p.serves = "net/rpc"
	}
	p.details = attach.Details{
		Name: NameOf(p.request.Command.Path), PID: p.child.PID(), Network: line.Network, Address: line.Address,
		Protocols: []handshake.Protocol{protocol.Describe()}, Launched: true, Dir: p.place.Dir,
	}
	return Found{
		PID: p.child.PID(), Protocol: protocol, Network: line.Network, Address: line.Address,
		Handshake: stdout.text, NetRPC: line.NetRPC, Command: p.request.Command,
	}, nil
}

// accept checks a handshake against what the host offered, and returns the protocol that the plugin chose.
func (p *launched) accept(line handshake.Line) (dialect.Protocol, error) {
	protocol := p.request.Offered[0]
	if p.request.dialect().Traits().Negotiates {
		if !p.request.Offered.Has(line.Version) {
			if len(line.Served) == 0 {
				line.Served = []int{line.Version}
			}
			return protocol, p.request.versionError(line.Served)
		}
		protocol = p.request.Offered.At(line.Version)
	}
	switch secure := p.tls != nil; {
	case p.request.Relay != nil: // Only the other library knows what TLS it has.
	case secure && line.Certificate == nil:
		return protocol, errors.New("it sent no certificate, so it would serve plaintext; make it honour " + handshake.EnvClientCert +
			", or allow that with goplugin.WithInsecurePlaintext" + p.ownTLSAdvice())
	case !secure && line.Certificate != nil:
		return protocol, errors.New("it sent a certificate although the host asked for plaintext; remove goplugin.WithInsecurePlaintext")
	}
	return protocol, nil
}

// ownTLSAdvice is for a host that uses package hashicorp. A plugin with TLS of its own announces no
// certificate, so its handshake is that of a plugin with no TLS.
func (p *launched) ownTLSAdvice() string {
	if !p.request.NetRPC {
		return ""
	}
	return "; a plugin with its own TLSProvider needs hashicorp.Runner and ClientConfig.TLSConfig instead"
}

// isShellName reports whether every shell passes on a variable with this name.
func isShellName(name string) bool { return regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString(name) }

// exitedEarly reports a child that has ended by itself during the launch.
func (p *launched) exitedEarly(phase fault.Phase, when string) *fault.LaunchError {
	exit, output := p.child.Exit(), p.request.Output.LastWords()
	err := fmt.Errorf("it exited %s (%s)", when, fault.DescribeExit(exit.Code, exit.Signal))
	switch {
	case exit.Reason != "":
		err = errors.New(exit.Reason)
	case handshake.IsWrongHost(output):
		err = fmt.Errorf("it was built for another host: it refused the cookie of %s", p.request.Offered[0].FamilyName())
		if key := p.request.Offered[0].CookieKey; key != "" && !isShellName(key) {
			err = fmt.Errorf("%w; or else a wrapper script lost the cookie, since a shell may drop a variable named %q: "+
				"run the plugin directly, or use a cookie key of letters, digits and underscores", err, key)
		}
	case strings.Contains(output, p.place.Dir) && strings.Contains(output, "bind: permission denied"):
		err = fmt.Errorf("%w; if a wrapper runs it as another user, pass goplugin.WithSocketGroup", err)
	case phase == fault.PhaseHandshake && output == "":
		err = fmt.Errorf("%w; check that it is a plugin, whose main calls a Serve function", err)
	}
	return &fault.LaunchError{Phase: phase, ExitCode: exit.Code, Signal: exit.Signal, Err: err}
}

func (p *launched) Unreachable(err error) *fault.LaunchError {
	if wait.For(p.child.Done(), exitLag) {
		return p.exitedEarly(fault.PhaseConnect, "after its handshake")
	}
	security, advice := "with the certificate that it announced", ""
	if p.tls == nil {
		security, advice = "without TLS", p.ownTLSAdvice()
	}
	// The plugin has chosen both the address and the text of the call's error.
	err = fmt.Errorf("the first call to %s failed; the plugin must serve %s there, %s: %w%s",
		p.details.Address, p.serves, security, err, advice)
	return fault.Failed(fault.PhaseConnect, plaintext.Error(err))
}

func (*launched) Connected(context.Context, Connection) error { return nil }

func (p *launched) Details() (attach.Details, error) {
	if !p.request.Outlive {
		return attach.Details{}, fmt.Errorf("%s ends with its host; launch it with goplugin.WithOutliveHost", p.request.side())
	}
	return p.withKeys(p.details)
}

func (p *launched) Exited() <-chan struct{} { return p.child.Done() }

func (p *launched) Disconnected() string {
	if wait.For(p.child.Done(), p.request.ExitWait) {
		return ""
	}
	return "it dropped its connection but kept running, so the host killed it"
}

func (p *launched) Interrupt() { p.child.Interrupt() }

func (p *launched) Kill() process.Exit {
	if p.child == nil {
		return unknownExit
	}
	p.child.Kill()
	if !wait.For(p.child.Done(), killWait) {
		return unknownExit
	}
	return p.child.Exit()
}

func (p *launched) Stop(intent Intent, conn Connection) error {
	p.detached = intent == Detach && p.request.Outlive
	if p.detached {
		p.child.Abandon()
		return nil
	}
	asked, gone := p.request.askToExit(conn, p.child.Done())
	exit := p.Kill()
	switch {
	case !asked:
		return nil // The plugin has no Shutdown method, so killing it is the normal way to stop it, and not an error.
	case !gone:
		return fmt.Errorf("%s did not exit within %v, so the host killed it; see goplugin.WithGracePeriod", p.request.side(), p.request.ExitWait)
	case exit.Code != 0 && !exit.Unknown && exit.Signal != os.Interrupt:
		return fmt.Errorf("%s did not exit cleanly: %s%s", p.request.side(),
			cmp.Or(exit.Reason, fault.DescribeExit(exit.Code, exit.Signal)), fault.Quote(p.request.Output.LastWords()))
	}
	return nil
}

// askToExit reports whether the plugin could be asked to exit, and whether done was then closed in time.
func (r Request) askToExit(conn Connection, done <-chan struct{}) (asked, gone bool) {
	ctx, cancel := wait.WithTimeout(context.Background(), r.ExitWait, nil)
	defer cancel()
	if !r.dialect().AskToExit(ctx, conn.Plugin) {
		return false, false
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
	return true, wait.Closed(done)
}

func (p *launched) Release() {
	p.releaseFiles()
	if !p.detached {
		p.removeDir(p.request.Output)
	}
}
