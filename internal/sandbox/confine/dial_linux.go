//go:build linux && (amd64 || arm64)

package confine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// connectSeconds bounds a connection to a port of the sandbox, which takes time only if the plugin has stopped accepting.
const connectSeconds = 2

// Dial connects to an address that the plugin has named, if the plugin could have connected there itself.
func (c *child) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	switch err := handshake.CheckLocal(network, address); {
	case err != nil:
		return nil, err
	case network == "unix":
		return c.dialUnix(ctx, address)
	case c.hasOwnNetwork():
		return c.dialInside(netip.MustParseAddrPort(handshake.Loopback(address)))
	case c.hasInternetSockets():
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

// dialInside uses a socket that init has made, for which loopback is the sandbox's and not the host's.
func (c *child) dialInside(address netip.AddrPort) (net.Conn, error) {
	if !address.Addr().Unmap().Is4() {
		return nil, fmt.Errorf("the sandbox refused the address %s: a confined plugin must listen on 127.0.0.1 or a Unix socket", address)
	}
	socket, err := c.requestSocket()
	if err != nil {
		return nil, fmt.Errorf("ask the sandbox for a socket: %w", err)
	}
	defer discard(socket)
	if err := withFD(socket, func(fd int) error {
		err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Sec: connectSeconds})
		for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
			err = unix.Connect(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())})
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("connect to %s within the sandbox: %w", address, err)
	}
	return net.FileConn(socket)
}

func (c *child) requestSocket() (*os.File, error) {
	c.asking.Lock()
	defer c.asking.Unlock()
	if _, err := c.control.Write([]byte{0}); err != nil {
		return nil, err
	}
	select {
	case socket := <-c.sockets:
		if socket == nil {
			return nil, unix.EMFILE
		}
		return socket, nil
	case <-c.done:
		return nil, net.ErrClosed
	}
}
