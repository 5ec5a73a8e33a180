//go:build unix

package blackbox_test

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
)

func TestLaunchBadFile(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, content []byte, perm fs.FileMode) string {
		must(os.WriteFile(filepath.Join(dir, name), content, perm))
		return filepath.Join(dir, name)
	}
	alien := make([]byte, 4096)
	copy(alien, "\x7fELF\x02\x01\x01")
	copy(alien[16:], "\x02\x00\xfe\xfe") // An executable, for a machine that does not exist.
	t.Chdir(dir)
	for name, test := range map[string]struct {
		path, words string
		cause       error
	}{
		"missing":              {dir + "/missing", "does not exist", fs.ErrNotExist},
		"empty path":           {"", "path is empty", fs.ErrNotExist},
		"not in PATH":          {"no-such-plugin", "not found in $PATH", exec.ErrNotFound},
		"bare name":            {filepath.Base(write("here", nil, 0o755)), "write ./here", exec.ErrNotFound},
		"not executable":       {write("plain", []byte("#!/bin/sh\n"), 0o644), "chmod +x", fs.ErrPermission},
		"directory":            {dir, "is a directory", fs.ErrPermission},
		"another architecture": {write("alien", alien, 0o755), "not a program for " + runtime.GOOS, syscall.ENOEXEC},
		"no interpreter":       {write("script", []byte("#!/no/such/shell\n"), 0o755), "its interpreter", fs.ErrNotExist},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.is(r.failLaunch(test.path, "", goplugin.PhaseExec, test.words), test.cause)
			content, _ := os.ReadFile(test.path)
			_ = r.failLaunch(test.path, "", goplugin.PhaseExec, test.words, pinned(content))
		})
	}
}

func TestLaunchBadHandshake(t *testing.T) {
	for name, test := range map[string]struct {
		script, words string
		exitCode      int
	}{
		"true":               {"exec true", "exited without a handshake (exit status 0); check that it is a plugin", 0},
		"cat":                {"exec cat", "exited without a handshake", 0},
		"exits with message": {"echo usage; echo 'no licence' >&2; exit 3", "(exit status 3)\n\tusage\n\tno licence", 3},
		"killed":             {"kill -SEGV $$", "signal: segmentation fault", -1},
		"panics in init":     {modeVariable + `=panic-in-init exec "$SELF"`, "panic: broken configuration", 2},
		"wrong cookie":       {modeVariable + `=other-family exec "$SELF"`, "built for another host", 1},
		"bound twice":        {modeVariable + `=twice exec "$SELF"`, "probe.v1.Probe is bound twice", 1},
		"nothing bound":      {modeVariable + `=no-v1 exec "$SELF"`, "nothing to serve", 1},
		"endless lines":      {"exec yes " + strings.Repeat("y", 600), "more than 64 KiB", -1},
		"endless blanks":     {"exec yes ''", "more than 64 KiB", -1},
		"endless line":       {"exec cat /dev/zero", "more than 64 KiB", -1},
		"core version":       {"echo '2|1|unix|/x|grpc|'; sleep 600", "core protocol 2", -1},
		"net/rpc":            {"echo '1|1|unix|/x'; sleep 600", "only net/rpc", -1},
		"malformed":          {"echo '1|one|unix|/x|grpc|'; sleep 600", "malformed handshake", -1},
		"no certificate":     {modeVariable + `=foreign exec "$SELF"`, "WithInsecurePlaintext", -1},
		"drops the variable": {`unset PLUGIN_CLIENT_CERT; exec "$SELF"`, "it sent no certificate", -1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			equal(r, r.failLaunch(r.script(test.script), "", goplugin.PhaseHandshake, test.words).ExitCode, test.exitCode)
		})
	}
}

func TestLaunchNobodyListens(t *testing.T) {
	r := newRig(t)
	announce := `echo "1|1|unix|$PLUGIN_UNIX_SOCKET_DIR/none|grpc|"; `
	plaintext := goplugin.WithInsecurePlaintext()
	_ = r.failLaunch(r.script(announce+"sleep 600"), "", goplugin.PhaseConnect, "must serve gRPC there", plaintext)
	equal(r, r.failLaunch(r.script(announce+"exit 5"), "", goplugin.PhaseConnect, "after its handshake", plaintext).ExitCode, 5)
}

func TestLaunchSilentTree(t *testing.T) {
	r := newRig(t)
	err := r.failLaunch(r.script("trap '' TERM; sleep 600 & wait"), "", goplugin.PhaseHandshake, "stayed silent", goplugin.WithStartTimeout(200*time.Millisecond))
	r.is(err, context.DeadlineExceeded)
	r.says(err, "WithStartTimeout")
}

// A foreign plugin hands its environment on, with a certificate of its own, to the plugins that it hosts.
func TestInheritedHostVariableIsIgnored(t *testing.T) {
	r := newRig(t)
	other, err := mtls.NewIdentity()
	r.ok(err)
	middle := r.script(`PLUGIN_CLIENT_CERT='` + mtls.EncodePEM(other.Certificate) + `' "$SELF" | { IFS='|' read -r a b c d e f g; echo "first=$a seventh=$g."; kill 0; }`)
	_ = r.failLaunch(middle, "", goplugin.PhaseHandshake, "first=1 seventh=.")
}

func TestLaunchAwkwardTMPDIR(t *testing.T) {
	for name, suffix := range map[string]string{"long": strings.Repeat("x", 150), "missing": "", "with a bar": "a|b"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			dir := filepath.Join(t.TempDir(), "missing")
			if suffix != "" {
				dir = filepath.Join(r.tmp, suffix)
				r.ok(os.Mkdir(dir, 0o700))
				defer func() { r.ok(os.Remove(dir)) }()
			}
			t.Setenv("TMPDIR", dir)
			client, plugin := r.launch("")
			r.do(client, &message{})
			socketDir := filepath.Dir(goplugin.HostAddress(plugin))
			r.ok(plugin.Close())
			r.is(errOf(os.Stat(socketDir)), fs.ErrNotExist)
		})
	}
}
