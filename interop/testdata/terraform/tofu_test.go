package terraform_test

// These tests run our provider under OpenTofu.

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/interop/internal/harness"
)

const source = "example.com/test/demo"

// workspace is a configuration with one demo_file.
type workspace struct{ tofu, dir, sandbox string }

func newWorkspace(t *testing.T, source string) workspace {
	t.Helper()
	w := workspace{tofu: harness.Installed(t, "tofu"), dir: t.TempDir(), sandbox: harness.Sandbox(t)}
	// With an override, tofu needs no init and no registry.
	config := fmt.Sprintf("provider_installation {\n dev_overrides {\n %q = %q\n }\n}\n", source, w.dir)
	harness.Must(t, os.WriteFile(w.path("tofurc"), []byte(config), 0o600))
	harness.Must(t, os.WriteFile(w.path("main.tf"), fmt.Appendf(nil, `
terraform {
  required_providers {
    demo = { source = %q }
  }
}
variable "content" {}
resource "demo_file" "test" {
  path    = %q
  content = var.content
}
`, source, w.path("file")), 0o600))
	t.Setenv("TF_CLI_CONFIG_FILE", w.path("tofurc"))
	t.Setenv("CHECKPOINT_DISABLE", "1")
	t.Setenv("HOME", w.dir)
	t.Setenv(asProvider, "1")
	return w
}

func (w workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w workspace) install(t *testing.T) {
	t.Helper()
	harness.Must(t, os.Symlink(harness.Self(t), w.path("terraform-provider-demo")))
}

func (w workspace) try(command, content string) (string, error) {
	cmd := exec.Command(w.tofu, append(strings.Fields(command), "-no-color", "-input=false", "-var=content="+content)...)
	cmd.Dir = w.dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (w workspace) run(t *testing.T, command, content string) string {
	t.Helper()
	out, err := w.try(command, content)
	if err != nil {
		t.Fatalf("tofu %s: %v\n%s", command, err, out)
	}
	return out
}

func (w workspace) checkLifecycle(t *testing.T) {
	t.Helper()
	harness.Contains(t, w.run(t, "plan", "hello"), "1 to add, 0 to change, 0 to destroy")
	harness.Contains(t, w.run(t, "apply -auto-approve", "hello"), "1 added")
	content, err := os.ReadFile(w.path("file"))
	harness.Must(t, err)
	harness.Equal(t, "content", string(content), "hello")

	harness.Contains(t, w.run(t, "destroy -auto-approve", "hello"), "1 destroyed")
	_, err = os.Stat(w.path("file"))
	harness.Is(t, "looking for the destroyed file", err, fs.ErrNotExist)
}

func TestTofuPlansAppliesAndDestroys(t *testing.T) {
	w := newWorkspace(t, source)
	w.install(t)
	t.Setenv("TF_LOG", "trace")
	t.Setenv("TF_LOG_PATH", w.path("log"))
	w.checkLifecycle(t)

	log, err := os.ReadFile(w.path("log"))
	harness.Must(t, err)
	var transcript harness.Transcript
	_, err = transcript.Write(log)
	harness.Must(t, err)
	transcript.Await(t, `\[WARN\] +provider\.\S+: configured: .*security=tls`)
	harness.Lacks(t, string(log), "failed to exit gracefully")
}

func TestTofuShowsFailures(t *testing.T) {
	w := newWorkspace(t, source)
	w.install(t)

	out, err := w.try("apply -auto-approve", "panic")
	harness.Fails(t, err, "exit status 1")
	harness.Contains(t, strings.Join(strings.Fields(out), " "), "panic: a bug in the handler")

	out, err = w.try("apply -auto-approve", "unsupported")
	harness.Fails(t, err, "exit status 1")
	harness.Contains(t, strings.Join(strings.Fields(out), " "), "setxattr file: operation not supported")

	t.Setenv("TF_LOG", "error") // Without TF_LOG, this release of tofu drops what a provider logs, or prints as it crashes.
	out, err = w.try("apply -auto-approve", "panic")
	harness.Fails(t, err, "exit status 1")
	harness.Contains(t, out, "Provider.ApplyResourceChange panicked: a bug in the handler", "provider_test.go")
	harness.Lacks(t, out, "crashed")

	out, err = w.try("apply -auto-approve", "crash")
	harness.Fails(t, err, "exit status 1")
	harness.Contains(t, out, "Plugin did not respond", "panic: a bug in the background", "provider_test.go")

	// tofu does not clean up after a provider that has crashed.
	left, err := filepath.Glob(filepath.Join(w.sandbox, "goplugin*"))
	harness.Must(t, err)
	if len(left) != 1 {
		t.Fatalf("one crash left %q", left)
	}
	harness.Must(t, os.RemoveAll(left[0]))
}

func TestTofuAttaches(t *testing.T) {
	for name, source := range map[string]string{source: source, "terraform-provider-demo": "hashicorp/demo"} {
		t.Run(source, func(t *testing.T) {
			w := newWorkspace(t, source) // No provider is installed, so tofu cannot start one.
			process := harness.Start(t, harness.Command(harness.Self(t), "GOPLUGIN_DEBUG="+name))
			t.Setenv("TF_REATTACH_PROVIDERS", process.AwaitVariable(t, "TF_REATTACH_PROVIDERS"))
			w.checkLifecycle(t)
			process.Output.Await(t, "WARN configured")
			process.Interrupt(t)
		})
	}
}
