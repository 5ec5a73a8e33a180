//go:build unix

package goplugintest_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestOneSuiteForEachLanguage(t *testing.T) {
	t.Run("go", func(t *testing.T) { conform(t, goplugintest.Executable(t, "greeter")) })
	t.Run("python", func(t *testing.T) {
		examples := filepath.Join(testtool.Root(t), "examples")
		conform(t, testtool.PythonPlugin(t, t.TempDir(), examples+"/proto", examples+"/python/greeter/greeter.py"))
	})
}

func conform(t *testing.T, path string) {
	t.Helper()
	client, plugin := goplugintest.Launch(t, greetv1plugin.GreeterSpec, goplugintest.File(path))
	reply, err := client.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	if err != nil || !strings.HasSuffix(reply.GetGreeting(), ", Ada!") {
		t.Errorf("Greet = %v, %v; want a greeting for Ada", reply, err)
	}
	plugin.Crash()
	if _, ok := errors.AsType[*goplugin.CrashError](plugin.Err()); !ok {
		t.Errorf("after Crash, Err = %v, want a CrashError", plugin.Err())
	}
}
