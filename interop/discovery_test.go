package interop_test

// These tests give one filesystem mirror to package discovery and to tofu init, and compare what each takes.

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

const (
	mirrored = "example.com/test/x"
	// none and invalid stand for a version where no version is taken.
	none, invalid = "none", "invalid"
)

// mirror is the directory of a filesystem mirror.
type mirror string

func (m mirror) add(t *testing.T, address, version, file string) {
	t.Helper()
	dir := filepath.Join(string(m), address, version, runtime.GOOS+"_"+runtime.GOARCH)
	harness.Must(t, os.MkdirAll(dir, 0o755))
	harness.Must(t, os.WriteFile(filepath.Join(dir, file), []byte(version), 0o755))
}

func (m mirror) takenByTofu(t *testing.T, constraint string) string {
	t.Helper()
	dir := t.TempDir()
	// With no other method of installation, tofu asks no registry.
	config := fmt.Sprintf("provider_installation {\n filesystem_mirror {\n path = %q\n }\n}\n", m)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "tofurc"), []byte(config), 0o600))
	requirement := fmt.Sprintf("source = %q", mirrored)
	if constraint != "" {
		requirement += fmt.Sprintf(", version = %q", constraint)
	}
	harness.Must(t, os.WriteFile(filepath.Join(dir, "main.tf"), []byte("terraform {\n required_providers {\n x = { "+requirement+" }\n }\n}\n"), 0o600))
	cmd := exec.CommandContext(t.Context(), harness.Installed(t, "tofu"), "init", "-no-color", "-input=false")
	cmd.Dir, cmd.Env = dir, []string{"TF_CLI_CONFIG_FILE=tofurc", "CHECKPOINT_DISABLE=1", "HOME=" + dir}
	out, err := cmd.CombinedOutput()
	text := strings.Join(strings.Fields(string(out)), " ")
	switch installed := regexp.MustCompile(`Installed \S+ v(\S+)`).FindStringSubmatch(text); {
	case err == nil && installed != nil:
		return installed[1]
	case strings.Contains(text, "Invalid version constraint"):
		return invalid
	case strings.Contains(text, "no available releases match"), strings.Contains(text, "could not find executable file"):
		return none
	}
	t.Fatalf("tofu init: %v\n%s", err, out)
	return ""
}

func (m mirror) takenByUs(t *testing.T, constraint string) string {
	t.Helper()
	found, err := discovery.Finder{Prefix: "terraform-provider-", Dirs: []string{string(m)}}.Find(mirrored, constraint)
	if errors.Is(err, discovery.ErrNotFound) {
		return none
	}
	harness.Must(t, err)
	return found.Version
}

func TestConstraintsBesideTofu(t *testing.T) {
	m := mirror(t.TempDir())
	for _, version := range strings.Fields("0.0.0 0.0.3 0.1.0 0.9.0 1.0.0 1.2.0-beta1 1.2.0 1.2.5 1.2.6-rc1 1.9.0 2.0.0-rc1 2.1.0 3.0.0-rc1 4.0.0+b1 4.0.0+b2") {
		m.add(t, mirrored, version, "terraform-provider-x")
	}
	check := func(constraint, ours, tofus string) {
		t.Run(constraint, func(t *testing.T) {
			t.Parallel()
			harness.Equal(t, "the version that discovery takes", m.takenByUs(t, constraint), ours)
			harness.Equal(t, "the version that tofu takes", m.takenByTofu(t, constraint), tofus)
		})
	}
	for constraint, want := range map[string]string{
		"~> 0.0.0": "0.0.3", "~> 0.0": "0.9.0", "~> 0": "0.9.0", "~> 0.1.0": "0.1.0", "~> 1": "1.9.0", "~>1.2": "1.9.0", "~> 1.2.0": "1.2.5",
		"~> 1.2-beta1": "1.9.0", "~> 1-beta1": "1.9.0", "~> 1.2.0-beta1": "1.2.5", "~> 1.2+b1": "1.9.0", "~> 1.2.0+b1": "1.2.5",
		"~> 1.2, != 1.9.0": "1.2.5", "~> 1.2, 1.2.6-rc1": "1.2.6-rc1", "~> 1.10": none, "~> 1.2.6": none,
		"1.2.0": "1.2.0", "3.0.0-rc1": "3.0.0-rc1", ">= 1.2, < 2": "1.9.0",
		"4.0.0+b2": "4.0.0+b2", "4.0.0+b3": none, ">= 4, != 4.0.0+b1": "4.0.0+b2",
	} {
		check(constraint, want, want)
	}
	// docs/reference/files.md lists these differences.
	check("1.2", "1.2.5", "1.2.0")
	check("= 1.2", "1.2.5", "1.2.0")
	check("1", "1.9.0", "1.0.0")
	check("> 1.2, < 1.9", none, "1.2.5")
	check("<= 1.2", "1.2.5", "1.2.0")
	check("!= 1.2, < 1.9", "1.0.0", "1.2.5")
	check(">= 3.0.0-0, < 4", "3.0.0-rc1", none)
	check("~> 2.0.0-rc1", "2.0.0-rc1", none)
	check("4.0.0", "4.0.0+b1", none)
	check("^1.2", "1.9.0", invalid)
	check("~1.2", "1.2.5", invalid)
	check("1.2.x", "1.2.5", invalid)
	check("v1.2.0", "1.2.0", invalid)
	check("1.2.0 || 0.0.3", "1.2.0", invalid)

	m2 := mirror(t.TempDir())
	m2.add(t, mirrored, "1.0.0-rc1", "terraform-provider-x")
	harness.Equal(t, "with no constraint, the pre-release that discovery takes", m2.takenByUs(t, ""), "1.0.0-rc1")
	harness.Equal(t, "with no constraint, the pre-release that tofu takes", m2.takenByTofu(t, ""), none)
}

func TestMirrorFilesBesideTofu(t *testing.T) {
	for _, test := range []struct{ address, file, want string }{
		{mirrored, "x_v1.0.0_x5", "1.0.0"},
		{mirrored, "x_1.0.0", "1.0.0"},
		{mirrored, "x_v1.0.0_linux_amd64", "1.0.0"},
		{mirrored, "x_v9.9.9", "1.0.0"},
		{mirrored, "x.py", "1.0.0"},
		{"Example.com/Test/X", "x", "1.0.0"},
		{mirrored, "x-v1.0.0", none},
		{mirrored, "X", none},
		{mirrored, "xy", none},
	} {
		t.Run(test.address+"/"+test.file, func(t *testing.T) {
			t.Parallel()
			m := mirror(t.TempDir())
			m.add(t, test.address, "1.0.0", "terraform-provider-"+test.file)
			harness.Equal(t, "the version that discovery takes", m.takenByUs(t, ""), test.want)
			harness.Equal(t, "the version that tofu takes", m.takenByTofu(t, ""), test.want)
		})
	}
}
