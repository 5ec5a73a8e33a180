//go:build linux && (amd64 || arm64)

package confine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// Dial connects to an address that the plugin has named, if the plugin could have connected there itself.
func (c *child) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	switch err := handshake.CheckLocal(network, address); {
	case err != nil:
		return nil, err
	case network == "unix":
		return c.dialUnix(ctx, address)
	case c.guardsNetwork():
		return c.supervisor.Dial(ctx, netip.MustParseAddrPort(handshake.Loopback(address)))
	case c.needsNetwork():
		return transport.Dial(ctx, network, address) // The plugin shares the host's network.
	}
	return nil, fmt.Errorf("the sandbox refused the address %s: the plugin has no network", address)
}

// dialUnix connects through a descriptor, so that the plugin cannot swap a link in between the check and the connection.
func (c *child) dialUnix(ctx context.Context, address string) (net.Conn, error) {
	refused := fmt.Errorf("the sandbox refused the address %.200q: it is not a socket in the plugin's own directory", address)
	name, ok := strings.CutPrefix(address, c.dir.Name()+"/")
	if !ok {
		return nil, refused
	}
	socket, err := c.dir.OpenFile(name, unix.O_PATH, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", refused, err)
	}
	defer discard(socket)
	if info, err := socket.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return nil, refused
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", "/proc/self/fd/"+strconv.Itoa(int(socket.Fd())))
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		failure.Addr = &net.UnixAddr{Net: "unix", Name: address}
	}
	return conn, err
}
