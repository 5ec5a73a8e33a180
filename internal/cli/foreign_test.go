package cli_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

var terraformProvider = foreign{
	cookieKey: "TF_PLUGIN_MAGIC_COOKIE", cookieValue: "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2", versions: []int{5},
}

// foreign speaks the protocol by hand, with the one mistake that $FLAW names.
type foreign struct {
	cookieKey, cookieValue string
	versions               []int
	// netRPC are those of the versions that it announces over net/rpc.
	netRPC []int
	pulumi bool
}

func flaw(name string) bool { return os.Getenv("FLAW") == name }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f foreign) main() {
	f.checkCookie()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	options, certificate := f.secure()
	server := grpc.NewServer(options...)
	greetv1plugin.BindGreeter(secretGreeter{}).Register(server)
	f.registerProtocol(server)

	address, protocol := listener.Addr().String(), "grpc"
	switch {
	case flaw("crash"):
		panic("cannot open the database")
	case flaw("banner"):
		fmt.Println("Welcome!")
	case flaw("netrpc"), f.netRPC != nil && slices.Contains(f.netRPC, f.negotiate()):
		protocol = "netrpc"
	case flaw("every interface"):
		address = strings.Replace(address, "127.0.0.1", "0.0.0.0", 1)
	case flaw("not listening"):
		listener = must(net.Listen("tcp", "127.0.0.1:0")) // The first one accepts, and never answers.
	}
	switch {
	case flaw("silent"):
	case f.pulumi:
		fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	default:
		fmt.Printf("1|%d|tcp|%s|%s|%s\n", f.negotiate(), address, protocol, certificate)
	}
	_ = server.Serve(listener) // It returns when it is stopped.
	if flaw("exit status") {
		os.Exit(4)
	}
}

func (f foreign) checkCookie() {
	cookie := os.Getenv(f.cookieKey)
	switch {
	case cookie == f.cookieValue, flaw("no cookie"), flaw("any cookie") && cookie != "":
	case flaw("cookie exits 0"):
		os.Exit(0)
	default:
		fmt.Fprintln(os.Stderr, "This binary is a plugin.")
		os.Exit(1)
	}
}

func (f foreign) negotiate() int {
	var offered, shared []int
	for text := range strings.SplitSeq(os.Getenv("PLUGIN_PROTOCOL_VERSIONS"), ",") {
		version, _ := strconv.Atoi(text)
		if offered = append(offered, version); slices.Contains(f.versions, version) {
			shared = append(shared, version)
		}
	}
	switch {
	case flaw("echoes version"):
		return slices.Max(offered)
	case len(shared) == 0:
		return f.versions[0]
	case flaw("first version"):
		return shared[0]
	case flaw("last version"):
		return shared[len(shared)-1]
	}
	return slices.Max(shared)
}

func (f foreign) secure() (options []grpc.ServerOption, announced string) {
	host := os.Getenv("PLUGIN_CLIENT_CERT")
	if host == "" && !flaw("unasked certificate") || flaw("plaintext") {
		return nil, ""
	}
	own := newCertificate()
	config := &tls.Config{Certificates: []tls.Certificate{own}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	config.ClientCAs.AppendCertsFromPEM([]byte(host))
	announced = base64.RawStdEncoding.EncodeToString(own.Certificate[0])
	switch {
	case flaw("padding"):
		announced += "=="
	case flaw("other certificate"):
		config.Certificates[0] = newCertificate()
	case flaw("anonymous client"):
		config.ClientAuth = tls.VerifyClientCertIfGiven
	case flaw("any client"):
		config.ClientAuth = tls.RequireAnyClientCert
	}
	return []grpc.ServerOption{grpc.Creds(credentials.NewTLS(config))}, announced
}

func newCertificate() tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	if flaw("wrong name") {
		template.DNSNames = []string{"plugin"}
	}
	return tls.Certificate{PrivateKey: key, Certificate: [][]byte{must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))}}
}

func (f foreign) registerProtocol(server *grpc.Server) {
	if !flaw("no reflection") { // Only the old version, as in many languages.
		grpc_reflection_v1alpha.RegisterServerReflectionServer(server, reflection.NewServer(reflection.ServerOptions{Services: server}))
	}
	if f.pulumi {
		if flaw("ignores shutdown") {
			signal.Ignore(os.Interrupt)
		}
		return
	}
	healthServer := health.NewServer()
	if flaw("unhealthy") {
		healthServer.SetServingStatus("plugin", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	} else if !flaw("unnamed health") {
		healthServer.SetServingStatus("plugin", grpc_health_v1.HealthCheckResponse_SERVING)
	}
	if !flaw("no health") {
		grpc_health_v1.RegisterHealthServer(server, healthServer)
	}
	if !flaw("no shutdown") {
		wire.RegisterUnary(server, wire.MethodShutdown, wire.Unary(wire.MethodShutdown, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
			if !flaw("ignores shutdown") {
				go server.Stop()
			}
			return new(emptypb.Empty), nil
		}))
	}
}
