package wrap_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

// zeros is a subject that is also an endless reader.
type zeros struct{ subject }

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

// serveOrdinarily prints its address, and serves until its input ends.
func serveOrdinarily() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	server := grpc.NewServer()
	exactplugin.BindFiles(fstest.MapFS{"a.txt": {}}).Register(server)
	exactplugin.BindSubject(zeros{}).Register(server)
	go func() { _ = server.Serve(listener) }()
	_, _ = io.WriteString(os.Stdout, listener.Addr().String())
	_ = os.Stdout.Close()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func dial(t *testing.T, address string, intercept grpc.UnaryClientInterceptor) *grpc.ClientConn {
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUnaryInterceptor(intercept)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestOptionalInterfacesOverOrdinaryGRPC(t *testing.T) {
	command := exec.Command(goplugintest.Executable(t, "ordinary"))
	input, output := must(command.StdinPipe())(t), must(command.StdoutPipe())(t)
	equal(t, "the error of Start", command.Start(), nil)
	defer func() { equal(t, "how the server ended", errors.Join(input.Close(), command.Wait()), nil) }()
	var isDown atomic.Bool
	conn := dial(t, string(must(io.ReadAll(output))(t)), func(
		ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		if isDown.Load() {
			return status.Error(codes.Unavailable, "down")
		}
		return invoke(ctx, method, req, reply, conn, opts...)
	})

	files := must(exactplugin.DispenseFiles(conn))(t)
	equal(t, "the matches", must(fs.Glob(files, "*.txt"))(t), []string{"a.txt"})
	s := must(exactplugin.DispenseSubject(conn))(t)
	if equal(t, "the interfaces", interfacesOf(s), interfacesOf(zeros{})); t.Failed() {
		return
	}
	equal(t, "the bytes of one read", must(s.(io.Reader).Read(make([]byte, 1<<20)))(t), 1<<20)
	_, err := s.(io.Reader).Read(make([]byte, 5<<20))
	wantError(t, err, "pass a smaller buffer")

	isDown.Store(true)
	early := must(exactplugin.DispenseSubject(conn))(t)
	isDown.Store(false)
	_, err = early.Pages(1)
	wantError(t, err, "is an io.Reader, since the server could not be asked when the client was made")
}

// The server has the service, and like the first release, sets no trailer.
func TestServerWithNoTrailer(t *testing.T) {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0"))(t), grpc.NewServer()
	answer := func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) {
		return new(exactplugin.ScanResponse), nil
	}
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: exactplugin.SubjectSpec.Service,
		Methods:     []grpc.MethodDesc{{MethodName: "Scan", Handler: answer}, {MethodName: "Count", Handler: answer}},
	}, nil)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	inGo := must(exactplugin.DispenseSubject(dial(t, listener.Addr().String(), nil)))(t)
	must(inGo.Count(""))(t)
	wantError(t, inGo.Scan([]any{1}, nil), "run goplugin wrap again")

	inPython := must(exactplugin.DispenseSubject(dial(t, listener.Addr().String(), func(
		ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		if !strings.HasSuffix(method, "/Scan") {
			return status.Error(codes.Unimplemented, "Method not found!")
		}
		return invoke(ctx, method, req, reply, conn, opts...)
	})))(t)
	equal(t, "the error from another language", inPython.Scan([]any{1}, nil), nil)
}
