//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/sandbox"
)

func TestAttachFromEnvFailsOnlyOnAMatch(t *testing.T) {
	launch := func(name string) error {
		_, err := tryLaunch(t, executable(t), goplugin.WithAttachFromEnv(), goplugin.WithName(name), confined(t, sandbox.Policy{}))
		return err
	}
	t.Setenv("GOPLUGIN_ATTACH", "")
	err := launch("store")
	if err != nil {
		t.Fatalf("with the variable unset: %v", err)
	}
	details := filepath.Join(t.TempDir(), "attach.json")
	err = os.WriteFile(details, []byte(`{"goplugin_attach":1,"name":"store","network":"unix","address":"/s","protocols":[{}]}`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("GOPLUGIN_ATTACH", details)
	err = launch("other")
	if err != nil {
		t.Fatalf("with another plugin in the variable: %v", err)
	}
	expectError(t, launch("store"), "unset GOPLUGIN_ATTACH, or remove the sandbox")
}
