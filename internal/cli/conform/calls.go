package conform

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const maxMessage = 64 << 20

// verifyAsOtherHosts verifies a certificate as hashicorp/go-plugin's hosts do. goplugin's own only
// compare its bytes.
func verifyAsOtherHosts(der []byte) error {
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), DNSName: "localhost"}
	if certificate.IsCA && len(certificate.DNSNames) == 0 && certificate.Subject.CommonName != "localhost" {
		options.DNSName = "" // The plugin announced an authority. The name is in the certificate that it serves.
	}
	options.Roots.AddCert(certificate)
	_, err = certificate.Verify(options)
	return err
}

// tlsAs returns nil if the plugin serves plaintext.
func (i *instance) tlsAs(identity mtls.Identity) *tls.Config {
	if i.Certificate == nil {
		return nil
	}
	config := identity.Config(func() []byte { return i.Certificate })
	mtls.AllowTLS12(config, func() bool { return true }) // A host allows an old plugin the same.
	return config
}

// presenting is [instance.tlsAs] for a client that the plugin may not know. Go would withhold a
// certificate whose issuer the server does not name.
func (i *instance) presenting(identity mtls.Identity) *tls.Config {
	config := i.tlsAs(identity)
	if config != nil {
		certificate := &config.Certificates[0]
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}
	return config
}

// knock connects, and returns the connection if a gRPC server answers on it in any way.
func (c *checker) knock(ctx context.Context, config *tls.Config) (*grpc.ClientConn, error) {
	conn, err := c.main.connect(config)
	if err != nil {
		return nil, err
	}
	if err := c.ping(ctx, conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (i *instance) connect(config *tls.Config) (*grpc.ClientConn, error) {
	return transport.Config{TLS: config, MaxMessage: maxMessage, Dial: i.Dial}.NewClient(i.Network, i.Address, func() {})
}

// ping returns nil if a gRPC server answers on a connection in any way.
func (c *checker) ping(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	err := conn.Invoke(ctx, unknownMethod, new(emptypb.Empty), new(emptypb.Empty))
	if slices.Contains([]codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Unauthenticated, codes.PermissionDenied}, status.Code(err)) {
		return err
	}
	return nil
}

func (c *checker) checkConnection(ctx context.Context) Result {
	conn, err := c.knock(ctx, c.main.tlsAs(c.host))
	fix, how := "Listen before printing the handshake, and serve gRPC at the address in it.", "in plaintext"
	if c.main.Certificate != nil {
		fix, how = fix+" Serve TLS 1.3 with the announced certificate, and trust the one in "+handshake.EnvClientCert+".", "over TLS"
	}
	if err != nil {
		return fail(fix, "the host's first call failed: %s", messageOf(err))
	}
	c.main.conn = conn
	return pass("answers the host %s", how)
}

func (c *checker) checkAuthentication(ctx context.Context) Result {
	const fix = "Require a client certificate on every connection, and trust only the one in " + handshake.EnvClientCert + "."
	stranger, err := mtls.NewIdentity()
	if err != nil {
		return skip(err.Error())
	}
	anonymous, impostor := c.main.tlsAs(stranger), c.main.presenting(stranger)
	anonymous.Certificates = nil
	for _, client := range []struct {
		who    string
		config *tls.Config
	}{
		{"with no certificate", anonymous},
		{"with another certificate", impostor},
		{"without TLS", nil},
	} {
		if conn, err := c.knock(ctx, client.config); err == nil {
			_ = conn.Close() // It fails only if it is closed.
			return fail(fix, "it answered a client %s", client.who)
		}
	}
	// The refusals prove nothing if the plugin has died, so the host must still get an answer.
	conn, err := c.knock(ctx, c.main.tlsAs(c.host))
	if err != nil {
		return fail("Keep serving after a failed TLS handshake.", "after refusing other clients, it no longer answers the host")
	}
	_ = conn.Close() // It fails only if it is closed.
	return pass("refuses a client with no certificate, with another, and without TLS")
}

func (c *checker) checkHealth(ctx context.Context) Result {
	const fix = `Serve grpc.health.v1.Health, and set the status of the service "` + wire.HealthService + `" to SERVING.`
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	reply, err := grpc_health_v1.NewHealthClient(c.main.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: wire.HealthService})
	switch {
	case err != nil:
		return fail(fix, "the health check failed with %v: %s", status.Code(err), messageOf(err))
	case reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING:
		return fail(fix, "it reports %v", reply.GetStatus())
	}
	return pass("reports SERVING")
}

func (c *checker) checkReflection(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	schema := probe.Reflect(ctx, c.main.conn)
	services, err := schema.Services()
	for i := 0; err == nil && i < len(services); i++ {
		_, err = schema.Service(services[i])
	}
	if errors.Is(err, probe.ErrNoReflection) {
		err = errors.New("it serves none, so goplugin inspect and call need --descriptor-set")
	}
	if err != nil {
		return warn("Register your gRPC library's reflection service. Hosts do not need it.", "%v", err)
	}
	return pass("describes %v", services)
}

func (c *checker) checkShutdown(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	asked, fix := "Shutdown", "Serve "+wire.MethodShutdown+", whose request and response are empty messages. On that call, stop and exit with status 0."
	select {
	case <-c.main.Done():
		return fail("Keep running until the host asks the plugin to stop.", "it had already ended, with %s", c.main.Ending())
	default:
	}
	if c.traits.StopsOnInterrupt {
		asked, fix = "an interrupt", "On SIGINT, or Ctrl-Break on Windows, stop and exit with status 0."
		c.main.Interrupt()
	} else if err := c.main.conn.Invoke(ctx, wire.MethodShutdown, new(emptypb.Empty), new(emptypb.Empty)); status.Code(err) == codes.Unimplemented {
		// Any other error is allowed: many plugins stop before they reply.
		return fail(fix, "it has no Shutdown method, so hosts have to kill it")
	}
	select {
	case <-c.main.Done():
	case <-ctx.Done():
		return fail(fix, "it was still running %v after %s", c.Timeout, asked)
	}
	if c.main.Exit().Forced {
		return skip("Ctrl-Break cannot be sent from here; run the check in a console")
	}
	interrupted := c.traits.StopsOnInterrupt && c.main.Exit().Signal == os.Interrupt
	if c.main.Exit().Code != 0 && !interrupted {
		return fail(fix, "after %s, it ended with %s", asked, c.main.Ending())
	}
	return pass("exits cleanly after %s", asked)
}
