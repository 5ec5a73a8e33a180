//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
)

func TestStates(t *testing.T) {
	r := newRig(t)
	proceed := make(chan struct{}, 1)
	proceed <- struct{}{}
	hold := goplugin.WithStartHook(func(context.Context, goplugin.Peer) error { <-proceed; return nil })
	client, plugin := r.launch("long-grace", quickRestart(1), hold, goplugin.WithGracePeriod(patience))
	equal(r, plugin.State(), goplugin.StateReady)

	inFlight := r.block(r.ctx, client.Do)
	r.signal(plugin.PID(), syscall.SIGTERM)
	r.awaitState(plugin, goplugin.StateStopping)
	r.signal(plugin.PID(), syscall.SIGUSR1)
	r.ok(inFlight())
	r.awaitState(plugin, goplugin.StateStarting)
	proceed <- struct{}{}

	inFlight = r.block(r.ctx, client.Do)
	closed := r.background(plugin.Close)
	r.awaitState(plugin, goplugin.StateClosing)
	r.signal(plugin.PID(), syscall.SIGUSR1)
	r.ok(errors.Join(inFlight(), closed()))
	equal(r, plugin.State(), goplugin.StateClosed)

	_, plugin = r.launch("", goplugin.WithRestart(goplugin.RestartPolicy{MinBackoff: time.Hour}))
	r.signal(plugin.PID(), syscall.SIGKILL)
	r.awaitState(plugin, goplugin.StateBackingOff)
}

func TestStaleAttachDetailsRemoveOnlyOurSockets(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("", goplugin.WithOutliveHost())
	details, err := plugin.AttachDetails()
	r.ok(err)
	ownDir := filepath.Dir(goplugin.HostAddress(plugin))
	r.ok(plugin.Close())
	// The second name could be one of ours, and only what is in the directory shows that it is not.
	for _, name := range []string{"goplugin-notes", "gopluginsettingsab"} {
		dir := filepath.Join(r.tmp, name)
		note := filepath.Join(dir, "programs", "note.txt")
		r.ok(errors.Join(os.MkdirAll(filepath.Dir(note), 0o700), os.WriteFile(note, nil, 0o600)))
		_ = r.failLaunch(self(), "", goplugin.PhaseConnect, "cannot attach", goplugin.WithAttach(strings.ReplaceAll(details, ownDir, dir)))
		r.ok(errors.Join(errOf(os.Stat(note)), os.RemoveAll(dir)))
	}
	r.is(errOf(os.Stat(ownDir)), fs.ErrNotExist)
}

func TestUnknownSocketGroup(t *testing.T) {
	_ = newRig(t).failLaunch(self(), "", goplugin.PhaseConfigure, "no-such-group", goplugin.WithSocketGroup("no-such-group"))
}
