package main

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func TestHostSurvivesTheCrash(t *testing.T) {
	bin := t.TempDir()
	testtool.Run(t, "..", "go", "build", "-o", bin, "./...")
	got := testtool.Run(t, bin, filepath.Join(bin, "host"), filepath.Join(bin, "plugin"))
	want := regexp.MustCompile(`(?s)Hello, Ada!.*crashed: exit status 2\s+panic: nobody to greet.*carries on.*Hello, Grace!`)
	if !want.MatchString(got) {
		t.Errorf("the host printed:\n%s", got)
	}
}
