//go:build unix

package behaviour_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

func (s subject) testSandbox(t *testing.T) {
	sandboxtest.Require(t)
	s.findInterpreter(t)
	secret := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(secret, []byte("secret"), 0o644))
	p := s.launch(t, sandbox.With(sandbox.Policy{Read: []string{filepath.Dir(s.path)}}),
		withSetup(t, &pb.Setup{OnShutdown: []*pb.Script{script.Of(script.Nest(1, script.Info("the hook ran")))}}))
	eachKind(t, "calls_and_callbacks", func(t *testing.T, method pb.CallBack_Method) {
		handle, _ := p.shareReader(t, strings.NewReader("read"))
		p.call(bounded(t), method, script.Of(script.CallBack(method, script.Of(script.Nest(1, script.Echo("nested")))), script.Read(handle))).want(t, "nested", "read")
	})
	t.Run("an_exception", func(t *testing.T) {
		contains(t, "the panic's stack", wantAs[*goplugin.PanicError](t, p.do(t, script.Explode("bang")).err).Stack, "explode")
	})
	t.Run("only_its_own_files", func(t *testing.T) {
		own, err := os.ReadFile(s.path)
		must(t, err)
		p.do(t, script.ReadFile(s.path)).want(t, string(own))
		equal(t, "the code of reading another file", codes.Code(p.do(t, script.ReadFile(secret)).only(t).GetFailure().GetCode()), codes.PermissionDenied)
	})
	t.Run("stacks", func(t *testing.T) {
		s.wantStacks(t, sandbox.With(sandbox.Policy{Read: []string{filepath.Dir(s.path)}}))
	})
	t.Run("a_clean_close", func(t *testing.T) {
		must(t, p.Close())
		p.log.await(t, "the hook ran")
	})
}

// findInterpreter puts a script's interpreter in the host's PATH, which is where a sandbox takes it from.
func (s subject) findInterpreter(t *testing.T) {
	t.Helper()
	data, err := os.ReadFile(s.path)
	must(t, err)
	first, _, _ := bytes.Cut(data, []byte("\n"))
	if shebang, ok := bytes.CutPrefix(first, []byte("#!")); ok {
		interpreter, _, _ := strings.Cut(strings.TrimSpace(string(shebang)), " ")
		if filepath.Base(interpreter) != "env" {
			t.Setenv("PATH", filepath.Dir(interpreter)+string(filepath.ListSeparator)+os.Getenv("PATH"))
		}
	}
}
