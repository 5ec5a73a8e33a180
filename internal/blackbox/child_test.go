package blackbox_test

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
)

func init() {
	moreOps["run-self"] = func(_ *probe, ctx context.Context, _ *message) (*message, error) {
		output, err := exec.CommandContext(ctx, self()).CombinedOutput()
		return &message{Text: fmt.Sprintf("%v: %s", err, output)}, nil
	}
}

func TestChildOfAPluginIsNoSecondServer(t *testing.T) {
	r := newRig(t)
	client, _ := r.launch("")
	said := r.do(client, &message{Op: "run-self"}).GetText()
	r.contains(said, "exit status 1")
	r.contains(said, "is a plugin: the program that it extends runs it")
}
