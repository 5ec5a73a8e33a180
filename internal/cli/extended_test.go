package cli_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// extended speaks goplugin's extensions by hand, as a runtime in another language would, with the one mistake that $FLAW names.
type extended struct {
	certificate tls.Certificate
	server      *grpc.Server
	// host is the address in the host's Hello.
	host atomic.Pointer[wire.Address]
}

const neededService = "host.v1.Needed"

// flawed returns wrong if the plugin has that flaw, and otherwise right.
func flawed[T any](name string, wrong, right T) T {
	if flaw(name) {
		return wrong
	}
	return right
}

func (e *extended) main() {
	base := foreign{cookieKey: "KV", cookieValue: "hello", versions: []int{2, 3}}
	if os.Getenv(handshake.EnvDescribe) != "" && !flaw("no description") {
		fmt.Println(string(must(json.Marshal(e.describe()))))
		return
	}
	base.checkCookie()
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go watchLifeline()

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	line := handshake.Line{Version: base.negotiate(), Network: "tcp", Address: listener.Addr().String()}
	var options []grpc.ServerOption
	if os.Getenv(handshake.EnvClientCert) != "" {
		e.certificate = newCertificate()
		config := &tls.Config{Certificates: []tls.Certificate{e.certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: hostPool()}
		options, line.Certificate = append(options, grpc.Creds(credentials.NewTLS(config))), e.certificate.Certificate[0]
	}
	if limit, err := strconv.Atoi(os.Getenv(handshake.EnvMaxMessage)); err == nil && !flaw("default limit") {
		options = append(options, grpc.MaxRecvMsgSize(limit))
	}
	if !flaw("six fields") && (flaw("any token") || os.Getenv(handshake.EnvHost) == handshake.HostToken(os.Getenv(handshake.EnvClientCert), "")) {
		line.Served = flawed("lists another version", []int{2}, flawed("lists one version", []int{3}, base.versions))
	}
	e.server = grpc.NewServer(options...)
	greetv1plugin.BindGreeter(secretGreeter{}).Register(e.server)
	if flaw("unlisted service") {
		secretsv1plugin.BindSecrets(secretsv1plugin.UnimplementedSecrets{}).Register(e.server)
	}
	base.registerProtocol(e.server)
	e.registerControl()
	if !flaw("no lanes") {
		wire.RegisterStream(e.server, wire.MethodLanes, e.serveLanes)
	}
	fmt.Println(line)
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = e.server.Serve(listener) // It returns when it is stopped.
	}()
	select {
	case <-served:
	case <-terminated:
		e.stop()
	}
}

func hostPool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(os.Getenv(handshake.EnvClientCert)))
	return pool
}

func (*extended) describe() handshake.Description {
	d := handshake.Description{
		Format: flawed("format", 2, 1), Name: flawed("other name", "other", "extended"), Version: flawed("other release", "0.9", "1.0"),
		Features: flawed("other features", nil, []string{"loud"}), Requires: flawed("requires in secret", nil, []string{neededService}),
	}
	services := flawed("other services", []string{"Greeter"}, flawed("no services", nil, []string{"greet.v1.Greeter"}))
	for _, version := range []int{2, 3} {
		d.Protocols = append(d.Protocols, handshake.Protocol{Family: "kv", Version: version, CookieKey: "KV", CookieValue: "hello", Services: services})
	}
	return d
}

func (e *extended) hello(_ context.Context, host *wire.Hello) (*wire.Hello, error) {
	switch lacking := len(host.GetServices()) == 0 && !flaw("any host") && !flaw("no description"); {
	case flaw("hello fails"), flaw("one hello") && e.host.Load() != nil:
		return nil, status.Error(codes.Internal, "not today")
	case lacking:
		return nil, status.Error(codes.FailedPrecondition, flawed("vague refusal", "no", "it requires "+neededService))
	}
	e.host.Store(host.GetAddress())
	greeter := &wire.Service{Name: "greet.v1.Greeter", Methods: []string{flawed("method names", "greet", "Greet")}}
	return &wire.Hello{
		Name: "extended", Version: "1.0", Features: []string{"loud"}, NeedsStart: true, LaneVersions: []uint32{3},
		Services:    flawed("no services", nil, []*wire.Service{greeter}),
		HandleOwner: flawed("no owner", 0, flawed("fixed owner", 7, rand.Uint64()|1)),
	}, nil
}

func (e *extended) registerControl() {
	answer := func(path string, err error) grpc.MethodDesc {
		return wire.Unary(path, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) { return new(emptypb.Empty), err })
	}
	bare := status.New(codes.FailedPrecondition, "no such handle")
	ended := flawed("no sentinel", bare, must(bare.WithDetails(&wire.ErrorDetail{Sentinels: []string{"goplugin.invalid_handle"}}))).Err()
	methods := []grpc.MethodDesc{wire.Unary(wire.MethodHello, e.hello)}
	if !flaw("no start") {
		methods = append(methods, answer(wire.MethodStart, flawed("hook needs a host", status.Error(codes.Unimplemented, "the host lacks it"), nil)))
	}
	if !flaw("no handles") {
		methods = append(methods,
			answer(wire.MethodRead, flawed("reads anything", nil, ended)),
			answer(wire.MethodWrite, flawed("write not found", status.Error(codes.NotFound, "no such handle"), ended)),
			answer(wire.MethodClose, flawed("close fails", ended, nil)))
	}
	if !flaw("no abandon") {
		methods = append(methods, answer(wire.MethodAbandon, flawed("abandon fails", status.Error(codes.NotFound, "no such call"), nil)))
	}
	if !flaw("no count") {
		methods = append(methods, answer(wire.MethodCountHandles, nil))
	}
	if !flaw("no drain") {
		methods = append(methods, answer(wire.MethodDrain, flawed("drain fails", status.Error(codes.Internal, "busy"), nil)))
	}
	if !flaw("no stacks") {
		methods = append(methods, wire.Unary(wire.MethodStacks, func(context.Context, *wire.StacksRequest) (*wire.Stacks, error) {
			return &wire.Stacks{Text: make([]byte, flawed("long stacks", 100, 1))}, nil
		}))
	}
	wire.RegisterUnary(e.server, wire.MethodHello, methods...)
}

func (e *extended) stop() {
	if flaw("stops unannounced") {
		return
	}
	if flaw("stops too soon") {
		e.server.Stop()
	}
	config := &tls.Config{
		Certificates: flawed("anonymous callback", nil, []tls.Certificate{e.certificate}),
		RootCAs:      hostPool(), ServerName: "localhost", InsecureSkipVerify: flaw("trusts any host"),
	}
	host := must(transport.Config{TLS: config, MaxMessage: 1 << 10}.NewClient(e.host.Load().GetNetwork(), e.host.Load().GetAddress(), func() {}))
	err := host.Invoke(context.Background(), wire.MethodStopping, new(emptypb.Empty), new(emptypb.Empty))
	if err == nil && flaw("never stops") {
		time.Sleep(time.Hour)
	}
	os.Exit(flawed("stops badly", 3, 0))
}

func watchLifeline() {
	value := os.Getenv(handshake.EnvLifeline)
	switch {
	case flaw("no lifeline"), value == "":
		return
	case flaw("any inode"):
		number, _, _ := strings.Cut(value, ":")
		_, _ = io.Copy(io.Discard, os.NewFile(uintptr(must(strconv.Atoi(number))), "lifeline")) // It returns at the end.
	default:
		process.FindParent(value).Wait()
	}
	os.Exit(1)
}
