package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// SecureClient puts the client's end of the TLS, if there is any, on a connection that is not
// gRPC's.
func (c Config) SecureClient(raw net.Conn) net.Conn { return secure(raw, c.clientTLS(), tls.Client) }

// SecureServer is [Config.SecureClient] for the server's end.
func (c Config) SecureServer(raw net.Conn) net.Conn { return secure(raw, c.TLS, tls.Server) }

func secure(raw net.Conn, config *tls.Config, role func(net.Conn, *tls.Config) *tls.Conn) net.Conn {
	if config == nil {
		return raw
	}
	below := &belowTLS{Conn: raw}
	return &aboveTLS{Conn: role(below, config), below: below}
}

func (c Config) clientTLS() *tls.Config {
	config := c.TLS.Clone()
	if config != nil {
		// Every TLS 1.3 server has P-256. In Go it is faster than X25519, and its code is already
		// paged in.
		config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	}
	return config
}

// localCredentials batches gRPC's writes. It also watches a client's connection, and meters a
// server's.
type localCredentials struct {
	credentials.TransportCredentials
	config Config
	lost   func()
}

func (c Config) credentials(config *tls.Config, lost func()) credentials.TransportCredentials {
	if config == nil {
		return localCredentials{insecure.NewCredentials(), c, lost}
	}
	return localCredentials{credentials.NewTLS(config), c, lost}
}

func (c localCredentials) ClientHandshake(
	ctx context.Context, authority string, raw net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	below := &belowTLS{Conn: raw}
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, below)
	if err != nil {
		c.lost()
		return nil, nil, err
	}
	return &watchedConn{Conn: &aboveTLS{Conn: conn, below: below}, lost: c.lost}, info, nil
}

func (c localCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if early, ok := raw.(*callbackConn); ok {
		err := early.awaitUse()
		if err != nil {
			return nil, nil, err
		}
	}
	below := &belowTLS{Conn: raw}
	conn, info, err := c.TransportCredentials.ServerHandshake(below)
	if err != nil {
		return nil, nil, err
	}
	conn = &aboveTLS{Conn: conn, below: below}
	if c.config.Budget != nil {
		conn = newMeter(conn, c.config.Budget, c.config.Overrun)
	}
	return conn, info, nil
}

func (c localCredentials) Clone() credentials.TransportCredentials {
	return localCredentials{c.TransportCredentials.Clone(), c.config, c.lost}
}

// watchedConn tells a broken connection from a handler that returned Unavailable.
// It sits above TLS, since a peer's goodbye is no error below it.
type watchedConn struct {
	net.Conn
	lost func()
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.check(err)
}

func (c *watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.check(err)
}

func (c *watchedConn) check(err error) error {
	if err != nil && !errors.Is(err, net.ErrClosed) {
		c.lost()
	}
	return err
}
