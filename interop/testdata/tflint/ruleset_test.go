package tflint_test

// These tests run our ruleset under TFLint.

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/tflint"
	"github.com/goplugin/goplugin/interop/gen/tflint/tflintplugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// asRuleset makes the test binary a ruleset.
const asRuleset = "INTEROP_RULESET"

func TestMain(m *testing.M) {
	if os.Getenv(asRuleset) != "" {
		tflintplugin.ServeRuleSet(ruleset{})
		return
	}
	m.Run()
}

// ruleset has one rule, which objects to a file that says TODO.
type ruleset struct {
	tflintplugin.UnimplementedRuleSet
}

func (ruleset) GetName(context.Context, *tflint.GetName_Request) (*tflint.GetName_Response, error) {
	return &tflint.GetName_Response{Name: "demo"}, nil
}

func (ruleset) GetSDKVersion(context.Context, *tflint.GetSDKVersion_Request) (*tflint.GetSDKVersion_Response, error) {
	return &tflint.GetSDKVersion_Response{Version: "0.24.0"}, nil
}

func (ruleset) GetVersionConstraint(context.Context, *tflint.GetVersionConstraint_Request) (*tflint.GetVersionConstraint_Response, error) {
	return &tflint.GetVersionConstraint_Response{Constraint: ">= 0.46"}, nil
}

func (ruleset) GetRuleNames(context.Context, *tflint.GetRuleNames_Request) (*tflint.GetRuleNames_Response, error) {
	return &tflint.GetRuleNames_Response{Names: []string{"demo_todo"}}, nil
}

func (ruleset) GetConfigSchema(context.Context, *tflint.GetConfigSchema_Request) (*tflint.GetConfigSchema_Response, error) {
	return &tflint.GetConfigSchema_Response{Schema: new(tflint.BodySchema)}, nil
}

func (ruleset) ApplyGlobalConfig(context.Context, *tflint.ApplyGlobalConfig_Request) (*tflint.ApplyGlobalConfig_Response, error) {
	return new(tflint.ApplyGlobalConfig_Response), nil
}

func (ruleset) ApplyConfig(context.Context, *tflint.ApplyConfig_Request) (*tflint.ApplyConfig_Response, error) {
	return new(tflint.ApplyConfig_Response), nil
}

// Check calls TFLint back through the broker.
func (ruleset) Check(ctx context.Context, req *tflint.Check_Request) (_ *tflint.Check_Response, err error) {
	conn, closer, err := goplugin.BrokerDial(ctx, goplugin.Host(ctx), req.GetRunner())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closer.Close()) }()
	runner, err := tflintplugin.DispenseRunner(conn)
	if err != nil {
		return nil, err
	}
	caller, _ := peer.FromContext(ctx)
	files, err := runner.GetFiles(ctx, new(tflint.GetFiles_Request))
	for name, content := range files.GetFiles() {
		if bytes.Contains(content, []byte("TODO")) {
			start := &tflint.Range_Pos{Line: 1, Column: 1}
			_, err = runner.EmitIssue(ctx, &tflint.EmitIssue_Request{
				Rule:    &tflint.EmitIssue_Rule{Name: "demo_todo", Enabled: true, Severity: tflint.EmitIssue_SEVERITY_WARNING},
				Message: "finish this file, says a rule over " + caller.AuthInfo.AuthType(), Range: &tflint.Range{Filename: name, Start: start, End: start},
			})
		}
	}
	return new(tflint.Check_Response), err
}

func TestTFLintRunsOurRuleset(t *testing.T) {
	program, dir := harness.Installed(t, "tflint"), t.TempDir()
	harness.Sandbox(t)
	harness.Must(t, os.Symlink(harness.Self(t), filepath.Join(dir, "tflint-ruleset-demo")))
	harness.Must(t, os.WriteFile(filepath.Join(dir, ".tflint.hcl"), []byte(`
plugin "demo" { enabled = true }
plugin "terraform" { enabled = false }
`), 0o600))
	lint := func(content string) (string, error) {
		harness.Must(t, os.WriteFile(filepath.Join(dir, "main.tf"), []byte(content), 0o600))
		cmd := exec.Command(program, "--format=compact")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), asRuleset+"=1", "HOME="+dir, "TFLINT_PLUGIN_DIR="+dir, "TFLINT_DISABLE_VERSION_CHECK=1")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}

	out, err := lint("# Done.\n")
	harness.Equal(t, "the output for a finished file", out, "")
	harness.Must(t, err)
	out, err = lint("# TODO\n")
	harness.Fails(t, err, "exit status 2")
	harness.Contains(t, out, "main.tf:1:1: Warning - finish this file, says a rule over insecure (demo_todo)")
}
