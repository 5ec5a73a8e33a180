package interop_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
	"github.com/goplugin/goplugin/sandbox"
)

func TestSandboxedPythonPlugin(t *testing.T) {
	sandboxtest.Require(t)
	python, script := pythonExample(t)
	prefix := strings.TrimSpace(testtool.Run(t, ".", python, "-c", "import sys; print(sys.prefix)"))
	policy := sandbox.Policy{Read: []string{filepath.Dir(script), prefix}, Memory: 256 << 20}
	greeter, p, err := greetv1plugin.LaunchGreeter(t.Context(), python, goplugin.WithArgs(script), sandbox.With(policy))
	harness.Must(t, err)
	defer func() { harness.Must(t, p.Close()) }()
	reply, err := greeter.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	harness.Must(t, err)
	harness.Equal(t, "greeting", reply.GetGreeting(), "Hello from Python, Ada!")
}

// Each client prints what it gets from each of its arguments. None knows of the sandbox.
var httpClients = map[string]string{
	"node": `(async () => {
	for (const url of process.argv.slice(2)) {
		console.error(await fetch(url).then((r) => (r.ok ? r.text() : "refused"), () => "refused"));
	}
})();`,
	"python": `import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url).read().decode(), file=sys.stderr)
    except OSError:
        print("refused", file=sys.stderr)`,
}

// TestSandboxedHTTPClients runs scripts that are no plugins, so the launch fails, and quotes what they printed.
func TestSandboxedHTTPClients(t *testing.T) {
	sandboxtest.Require(t)
	sandboxtest.ResolveToLoopback(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "served "+r.Host) }))
	defer server.Close()
	local := server.Listener.Addr().String()
	port := netip.MustParseAddrPort(local).Port()
	named := fmt.Sprint("api.test:", port)
	for language, source := range httpClients {
		t.Run(language, func(t *testing.T) {
			interpreter := harness.Python(t)
			if language == "node" {
				interpreter = testtool.Require(t, "node")
			}
			script := filepath.Join(t.TempDir(), "client")
			harness.Must(t, os.WriteFile(script, []byte("#!"+interpreter+"\n"+source), 0o700))
			var log harness.Transcript
			var printed strings.Builder
			_, _, err := greetv1plugin.LaunchGreeter(t.Context(), script, goplugin.WithLogger(log.Logger()), goplugin.WithOutput(nil, &printed),
				goplugin.WithArgs("http://"+named, "http://"+local, fmt.Sprint("http://other.test:", port)),
				sandbox.With(sandbox.Policy{Connect: []string{named, local}}))
			harness.Contains(t, fmt.Sprint(err), "exit status 0")
			harness.Equal(t, "the client's output", printed.String(), "served "+named+"\nserved "+local+"\nrefused\n")
			log.Await(t, `refused a connection.* grant=other.test:`)
		})
	}
}

// TestSandboxedCondaPython has a Python whose trust roots lie in its own prefix, and outside lib.
func TestSandboxedCondaPython(t *testing.T) {
	sandboxtest.Require(t)
	for _, variable := range process.TrustVariables() {
		t.Setenv(variable, "") // This restores the variable afterwards.
		harness.Must(t, os.Unsetenv(variable))
	}
	venv := t.TempDir()
	testtool.Run(t, ".", testtool.Python(t), "-m", "venv", "--without-pip", venv)
	const source = `import ssl, sys
print(ssl.get_default_verify_paths().cafile, ssl.create_default_context().cert_store_stats(), file=sys.stderr)`
	script := filepath.Join(venv, "script")
	harness.Must(t, os.WriteFile(script, []byte("#!"+venv+"/bin/python3\n"+source), 0o700))
	printedWith := func(opts ...goplugin.LaunchOption) string {
		var printed strings.Builder
		_, _, err := greetv1plugin.LaunchGreeter(t.Context(), script, append(opts, goplugin.WithOutput(nil, &printed))...)
		harness.Contains(t, fmt.Sprint(err), "exit status 0")
		return printed.String()
	}
	want := printedWith()
	if strings.Contains(want, "'x509_ca': 0") {
		t.Fatalf("the unconfined control has no trust roots: %s", want)
	}
	harness.Equal(t, "the trust roots", printedWith(sandbox.With(sandbox.Policy{Read: []string{venv}})), want)
}
