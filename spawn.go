package goplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// run starts the instance's command and reads its handshake.
func (i *instance) run(ctx context.Context, offered []Protocol) *LaunchError {
	if ctx.Err() != nil {
		return failed(PhaseExec, interrupted(ctx, "it was not started"))
	}
	i.protocol = offered[0]
	stdout := newHandshakeReader(i)
	if err := i.exec(offered, stdout); err != nil {
		return failed(PhaseExec, err)
	}
	failure := i.awaitHandshake(ctx, stdout, offered)
	if failure != nil {
		failure.Output = stdout.banner.String()
	}
	return failure
}

func (i *instance) exec(offered []Protocol, stdout process.Sink) (err error) {
	if err := i.prepareSocket(); err != nil {
		return err
	}
	if i.protocol.traits().HostListens {
		if err := i.listen(); err != nil {
			return err
		}
	}
	offer := dialect.Offer{
		Protocol: i.protocol.internal(), Versions: versionsOf(offered), SocketDir: i.place.Dir,
		Certificate: i.identity.Certificate, HostAddress: i.address.GetAddress(),
	}
	args, env := i.protocol.dialect().Offer(offer)
	i.child, err = i.startChild(process.Config{
		Args: slices.Concat(i.command.args, args), WorkDir: i.command.dir,
		Env:     slices.Concat(process.Environ(i.command.inheritEnv), i.command.env, env, dialect.Extend(offer, i.config.MaxMessage)),
		Outlive: i.outlive, StateDir: i.place.Dir, Stdout: stdout, Stderr: i.logLines(true),
	})
	if err != nil {
		return err
	}
	i.pid = i.child.PID()
	if i.address == nil { // While the plugin starts up, this costs nothing.
		return i.listen()
	}
	return nil
}

// prepareSocket makes the directory and the identity that the plugin's socket needs.
func (i *instance) prepareSocket() error {
	if !i.protocol.traits().PrivateSockets {
		return nil
	}
	if err := i.makeDir(); err != nil || i.launcher.plaintext {
		return err
	}
	identity, err := mtls.NewIdentity()
	if err == nil {
		i.secure(identity)
	}
	return err
}

func (i *instance) startChild(config process.Config) (_ child, err error) {
	if request := i.launcher.inProcess; request != nil {
		return startInProcess(request, i.other.plugin, config), nil
	}
	if i.command.path, err = process.Resolve(i.command.path); err != nil {
		return nil, err
	}
	config.Path = i.command.path
	if config.SHA256, err = i.command.sha256(); err != nil {
		return nil, err
	}
	started, err := process.Start(config)
	if err != nil {
		return nil, err
	}
	return started, nil
}

func (i *instance) awaitHandshake(ctx context.Context, stdout *handshakeReader, offered []Protocol) *LaunchError {
	select {
	case <-stdout.done:
	case <-i.exited():
		if !isClosed(stdout.done) { // Otherwise its last words say more than its exit.
			return i.exitedEarly(PhaseHandshake, "without a handshake")
		}
	case <-ctx.Done():
		return failed(PhaseHandshake, interrupted(ctx, "it stayed silent, with no handshake; check that it is a plugin"))
	}
	if stdout.err != nil {
		return failed(PhaseHandshake, stdout.err)
	}
	if err := i.accept(stdout.line, offered); err != nil {
		return failed(PhaseHandshake, err)
	}
	return nil
}

func (i *instance) accept(line handshake.Line, offered []Protocol) error {
	if i.protocol.traits().Negotiates {
		if !slices.Contains(versionsOf(offered), line.Version) {
			if len(line.Served) == 0 {
				line.Served = []int{line.Version}
			}
			return newVersionError(i.other.plugin, i.protocol, versionsOf(offered), line.Served)
		}
		i.protocol = atVersion(offered, line.Version)
	}
	switch secure := i.config.TLS != nil; {
	case secure && line.Certificate == nil:
		return errors.New("it sent no certificate, so it would serve plaintext; make it honour " + handshake.EnvClientCert +
			", or allow that with goplugin.WithInsecurePlaintext")
	case !secure && line.Certificate != nil:
		return errors.New("it sent a certificate although the host asked for plaintext; remove goplugin.WithInsecurePlaintext")
	}
	i.trusted.Store(&line.Certificate)
	i.details = attach.Details{
		Name: i.other.plugin, PID: i.pid, Network: line.Network, Address: line.Address,
		Protocols: []handshake.Protocol{i.protocol.describe()}, Launched: true, Dir: i.place.Dir,
	}
	return nil
}

// exitedEarly reports a child that has ended by itself.
func (i *instance) exitedEarly(phase Phase, when string) *LaunchError {
	exit, output := i.child.Exit(), i.stderr.String()
	err := fmt.Errorf("it exited %s (%s)", when, describeExit(exit.Code, exit.Signal))
	switch {
	case handshake.IsWrongHost(output):
		err = fmt.Errorf("it was built for another host: it refused the cookie of %s", i.protocol.familyName())
	case phase == PhaseHandshake && output == "":
		err = fmt.Errorf("%w; check that it is a plugin, whose main calls a Serve function", err)
	}
	return &LaunchError{Phase: phase, ExitCode: exit.Code, Signal: exit.Signal, Err: err}
}
