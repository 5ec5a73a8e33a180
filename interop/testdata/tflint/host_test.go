package tflint_test

// These tests run the ruleset that is bundled in TFLint under our host.

import (
	"context"
	"fmt"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/interop/gen/tflint"
	"github.com/goplugin/goplugin/interop/gen/tflint/tflintplugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// runner serves one file to a ruleset, and records the issues that come back.
type runner struct {
	tflintplugin.UnimplementedRunner
	issues *harness.Transcript
}

func (runner) GetModulePath(context.Context, *tflint.GetModulePath_Request) (*tflint.GetModulePath_Response, error) {
	return new(tflint.GetModulePath_Response), nil
}

func (runner) GetFiles(context.Context, *tflint.GetFiles_Request) (*tflint.GetFiles_Response, error) {
	return &tflint.GetFiles_Response{Files: map[string][]byte{"main.tf": []byte("# One.\n// Two.\n")}}, nil
}

func (r runner) EmitIssue(_ context.Context, req *tflint.EmitIssue_Request) (*tflint.EmitIssue_Response, error) {
	_, err := fmt.Fprintf(r.issues, "%s:%d %s\n", req.GetRange().GetFilename(), req.GetRange().GetStart().GetLine(), req.GetRule().GetName())
	return new(tflint.EmitIssue_Response), err
}

func TestOurHostRunsTheBundledRuleset(t *testing.T) {
	program := harness.Installed(t, "tflint")
	harness.Sandbox(t)
	ctx, issues := t.Context(), new(harness.Transcript)
	rules, p, err := tflintplugin.LaunchRuleSet(ctx, program, goplugin.WithArgs("--act-as-bundled-plugin"))
	harness.Must(t, err)
	defer func() { harness.Must(t, p.Close()) }()

	name, err := rules.GetName(ctx, new(tflint.GetName_Request))
	harness.Must(t, err)
	harness.Equal(t, "the ruleset's name", name.GetName(), "terraform")
	_, err = rules.GetVersionConstraint(ctx, new(tflint.GetVersionConstraint_Request)) // The ruleset refuses a host that skips this.
	harness.Must(t, err)
	_, err = rules.ApplyGlobalConfig(ctx, &tflint.ApplyGlobalConfig_Request{Config: &tflint.ApplyGlobalConfig_Config{Only: []string{"terraform_comment_syntax"}}})
	harness.Must(t, err)
	_, err = rules.GetConfigSchema(ctx, new(tflint.GetConfigSchema_Request)) // ApplyConfig depends on this call.
	harness.Must(t, err)
	_, err = rules.ApplyConfig(ctx, &tflint.ApplyConfig_Request{Content: new(tflint.BodyContent)})
	harness.Must(t, err)

	id, lease, err := goplugin.BrokerOffer(ctx, p, tflintplugin.BindRunner(runner{issues: issues}))
	harness.Must(t, err)
	defer lease.Release()
	_, err = rules.Check(ctx, &tflint.Check_Request{Runner: id})
	harness.Must(t, err)
	harness.Equal(t, "the issues", issues.String(), "main.tf:2 terraform_comment_syntax\n")
}
