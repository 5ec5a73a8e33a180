package conform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// instance is a process that has printed a handshake.
type instance struct {
	*probe.Run
	handshake.Line
	// banner is the first line of stdout, if that was not the handshake.
	banner *string
	// conn is set once a call has been answered.
	conn *grpc.ClientConn
}

// offer is what a host puts in a plugin's environment.
type offer struct {
	// cookie is left unset if it is empty.
	cookie   string
	versions []int
	secure   bool
	// extended presents the checker as a goplugin host.
	extended bool
	// socketDir and hostAddress, if they are set, replace a new directory and the checker's own
	// address.
	socketDir, hostAddress string
	// env comes last, and so overrides the rest.
	env []string
	// lifeline, if it is set, is the plugin's descriptor 3, and takes the place of the real
	// lifeline.
	lifeline *os.File
}

// malformedError means that a handshake was printed and is wrong.
type malformedError struct{ error }

func (e malformedError) Unwrap() error { return e.error }

func (c *checker) prepare() (release func(), err error) {
	if c.host, err = mtls.NewIdentity(); err != nil {
		return nil, err
	}
	host := grpc.NewServer()
	release = func() {
		if c.main != nil {
			if c.main.conn != nil {
				_ = c.main.conn.Close() // It fails only if it is closed.
			}
			c.main.Stop()
		}
		if c.greeted != nil {
			c.greeted.close()
		}
		host.Stop()
		for _, dir := range c.dirs {
			_ = os.RemoveAll(dir) // It is a temporary directory.
		}
	}
	if c.traits.HostListens {
		listener, err := transport.Place{}.Listen()
		if err != nil {
			release()
			return nil, err
		}
		c.hostAddress = listener.Addr().String()
		go func() { _ = host.Serve(listener) }() // It answers every call with Unimplemented.
	}
	return release, nil
}

// usual is what a correct host offers.
func (c *checker) usual() offer {
	return offer{cookie: c.family.Protocol.CookieValue, versions: c.family.Versions, secure: !c.Plaintext, extended: c.actsAsOwnHost()}
}

// actsAsOwnHost reports whether to present the checker as a goplugin host. A goplugin
// plugin that requires host services refuses any other host.
func (c *checker) actsAsOwnHost() bool { return c.Description != nil && c.family.Protocol.Preset == "" }

func (c *checker) start(o offer) (*probe.Run, error) {
	given := dialect.Offer{
		Protocol: dialect.Protocol{CookieKey: c.family.Protocol.CookieKey, CookieValue: o.cookie},
		Versions: o.versions, HostAddress: cmp.Or(o.hostAddress, c.hostAddress), SocketDir: o.socketDir,
	}
	if c.traits.PrivateSockets && given.SocketDir == "" {
		var err error
		if given.SocketDir, err = c.newDir(); err != nil {
			return nil, err
		}
	}
	if c.traits.PrivateSockets && o.secure {
		given.Certificate = c.host.Certificate
	}
	args, env := c.family.Dialect.Offer(given)
	if o.extended {
		env = append(env, dialect.Extend(given, 0)...)
	}
	return c.Start(probe.Invitation{
		Env: append(env, o.env...), Args: args, SocketDir: given.SocketDir, HostAddress: given.HostAddress, Lifeline: o.lifeline,
	})
}

func (c *checker) newDir() (string, error) {
	dir, err := transport.NewDir("")
	if err == nil {
		c.dirs = append(c.dirs, dir)
	}
	return dir, err
}

// launch starts a process and reads its handshake. On failure the process has ended,
// and is returned if there was one.
func (c *checker) launch(ctx context.Context, o offer) (*instance, error) {
	run, err := c.start(o)
	if err != nil {
		return nil, err
	}
	i := &instance{Run: run}
	if err := c.readHandshake(ctx, i); err != nil {
		run.Stop()
		return i, err
	}
	return i, nil
}

func (c *checker) readHandshake(ctx context.Context, i *instance) error {
	for {
		text, err := i.Run.Line(ctx)
		switch {
		case errors.Is(err, probe.ErrExited):
			return fmt.Errorf("%w with no handshake: %s", err, i.Ending())
		case errors.Is(err, probe.ErrSilent):
			return fmt.Errorf("%w for %v, with no handshake", err, c.Timeout)
		case err != nil:
			return err
		}
		switch i.Line, err = c.family.Dialect.ParseHandshake(text); {
		case err == nil:
			return nil
		case !errors.Is(err, handshake.ErrNotHandshake):
			return malformedError{err}
		case i.banner == nil && (strings.TrimSpace(text) != "" || !c.actsAsOwnHost()):
			i.banner = &text
		}
	}
}

// announce returns the handshake that the plugin answers an offer with. With
// [handshake.ErrNetRPC], the line has the version that the plugin chose.
func (c *checker) announce(ctx context.Context, o offer) (handshake.Line, error) {
	i, err := c.launch(ctx, o)
	if i == nil {
		return handshake.Line{}, err
	}
	i.Stop()
	return i.Line, err
}

// choose returns the version that the plugin picks from these.
func (c *checker) choose(ctx context.Context, versions []int) (int, error) {
	o := c.usual()
	o.versions = versions
	line, err := c.announce(ctx, o)
	return line.Version, err
}
