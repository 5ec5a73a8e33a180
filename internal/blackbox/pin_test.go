//go:build linux && !goplugin_portable

package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	moreOps["executable"] = func(*probe, context.Context, *message) (*message, error) {
		path, err := os.Executable()
		return &message{Text: path}, err
	}
}

func TestPinnedPluginKeepsItsProcessName(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(t.TempDir(), "greeter")
	r.ok(os.Symlink(self(), path))
	content, err := os.ReadFile(path)
	r.ok(err)
	_, plugin := r.launchPath(path, "", pinned(content))
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", plugin.PID()))
	r.ok(err)
	equal(r, string(name), "greeter\n")
	running, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", plugin.PID()))
	r.ok(err)
	r.contains(running, "memfd:")
}

// TestChecksumCoversWhatRuns rewrites the file in place, as fast as it can, while launching it.
func TestChecksumCoversWhatRuns(t *testing.T) {
	r := newRig(t)
	good, err := os.ReadFile("/bin/sh")
	r.ok(err)
	evil := []byte("#!/bin/false\n") // Written over the start of the binary, this makes it a script.
	file, err := os.OpenFile(filepath.Join(t.TempDir(), "plugin"), os.O_CREATE|os.O_WRONLY, 0o755)
	r.ok(err)
	r.ok(errOf(file.Write(good)))
	rewriter := r.background(func() (err error) {
		for err == nil {
			err = errors.Join(errOf(file.WriteAt(good[:len(evil)], 0)), errOf(file.WriteAt(evil, 0)))
		}
		return err
	})
	for ran := 0; ran < 20; {
		_, _, err := probev1plugin.LaunchProbe(r.ctx, file.Name(), pinned(good), goplugin.WithArgs("-c", "exit 3"))
		if failure := as[*goplugin.LaunchError](r, err); !strings.Contains(err.Error(), "checksum mismatch") {
			equal(r, failure.ExitCode, 3)
			ran++
		}
	}
	r.ok(file.Close())
	r.is(rewriter(), fs.ErrClosed)
}

func TestPinnedBinaryCanRunInPlace(t *testing.T) {
	r := newRig(t)
	content, err := os.ReadFile(self())
	r.ok(err)
	client, plugin := r.launch("", pinned(content))
	executable := func() string { return r.do(client, &message{Op: "executable"}).GetText() }
	r.check(executable() != self(), "a pinned binary ran from %s, want a sealed copy", self())

	r.ok(plugin.Reload(r.ctx, self(), goplugin.WithRunInPlace()))
	equal(r, executable(), self())
	r.is(r.failLaunch(self(), "", goplugin.PhaseExec, "checksum mismatch", pinned(nil), goplugin.WithRunInPlace()), goplugin.ErrChecksum)
}
