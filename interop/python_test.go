package interop_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// pythonExample follows the example's README in a copy, and returns the interpreter and the script.
func pythonExample(t *testing.T) (python, script string) {
	t.Helper()
	python, script = harness.Python(t), filepath.Join(t.TempDir(), "plugin.py")
	source, err := os.ReadFile("../examples/python/plugin.py")
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(script, source, 0o700))
	testtool.Run(t, "..", testtool.Require(t, "protoc"), "-I", "examples/proto", "--python_out", filepath.Dir(script), "greet/v1/greet.proto")
	return python, script
}

func TestPythonPlugin(t *testing.T) {
	python, script := pythonExample(t)
	eachSecurity(t, func(t *testing.T, _ string, mutual bool) {
		var log harness.Transcript
		greeter, p, err := greetv1plugin.LaunchGreeter(t.Context(), python, append(ourSecurity(mutual), goplugin.WithArgs(script), goplugin.WithLogger(log.Logger()))...)
		harness.Must(t, err)
		defer func() { harness.Must(t, p.Close()) }()

		reply, err := greeter.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
		harness.Must(t, err)
		harness.Equal(t, "greeting", reply.GetGreeting(), "Hello from Python, Ada!")
		log.Await(t, `level=INFO msg=greeting .*name=Ada`)

		_, err = greeter.Greet(t.Context(), &greetv1.GreetRequest{Name: " "})
		harness.Equal(t, "code", status.Code(err), codes.InvalidArgument)
		_, err = newStubClient(p).Say(t.Context(), nil)
		harness.Is(t, "calling an RPC that the plugin lacks", err, errors.ErrUnsupported)

		var server peer.Peer
		health, err := grpc_health_v1.NewHealthClient(p).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "plugin"}, grpc.Peer(&server))
		harness.Must(t, err)
		harness.Equal(t, "health", health.GetStatus(), grpc_health_v1.HealthCheckResponse_SERVING)
		harness.Equal(t, "TLS", server.AuthInfo.AuthType() == "tls", mutual)
	})
}

func TestPythonPluginRefusesAnotherClient(t *testing.T) {
	python, script := pythonExample(t)
	harness.Sandbox(t)
	launchPython := func(opts ...goplugin.LaunchOption) (*goplugin.Plugin, error) {
		_, p, err := greetv1plugin.LaunchGreeter(t.Context(), python, append(opts, goplugin.WithArgs(script), goplugin.WithLogger(new(harness.Transcript).Logger()))...)
		return p, err
	}
	p, err := launchPython(goplugin.WithOutliveHost())
	harness.Must(t, err)
	defer func() { harness.Must(t, p.Close()) }()
	details, err := p.AttachDetails()
	harness.Must(t, err)

	// This client trusts the plugin but has a new identity, so a failure shows that the plugin refused it.
	stranger, err := attach.Decode(details)
	harness.Must(t, err)
	identity, err := mtls.NewIdentity()
	harness.Must(t, err)
	stranger.TLS, err = attach.NewTLS(identity, stranger.TLS.PluginCertificate)
	harness.Must(t, err)
	details, err = stranger.Encode()
	harness.Must(t, err)
	_, err = launchPython(goplugin.WithAttach(details))
	harness.Fails(t, err, "cannot attach")

	reply := new(greetv1.GreetResponse)
	harness.Must(t, p.Invoke(t.Context(), "/greet.v1.Greeter/Greet", &greetv1.GreetRequest{Name: "host"}, reply))
	harness.Contains(t, reply.GetGreeting(), "host")
}

func TestGreeterHostRunsPythonPlugin(t *testing.T) {
	python, script := pythonExample(t)
	host := filepath.Join(t.TempDir(), "host")
	testtool.Run(t, "..", "go", "build", "-o", host, "./examples/greeter/host")
	harness.Sandbox(t)
	t.Setenv("PATH", filepath.Dir(python)+string(filepath.ListSeparator)+os.Getenv("PATH"))
	harness.Contains(t, testtool.Run(t, "", host, script),
		"Hello from Python, Ada!", "crashed: exit status 2", "nobody to greet", "Hello from Python, Grace!")
}

func TestPythonPluginByHand(t *testing.T) {
	python, script := pythonExample(t)
	out, err := exec.Command(python, script).CombinedOutput()
	harness.Fails(t, err, "exit status 1")
	harness.Contains(t, string(out), "is a plugin")
}
