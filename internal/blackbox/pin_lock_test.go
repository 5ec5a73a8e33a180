//go:build unix

package blackbox_test

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
)

func TestReloadBetweenALockedPluginAndAnOverride(t *testing.T) {
	r := newRig(t)
	released := filepath.Join(t.TempDir(), "acme-store_v1.0.0")
	r.ok(os.Rename(r.script(`exec "$SELF" released`), released))
	finder := discovery.Finder{Prefix: "acme-", Dirs: []string{filepath.Dir(released)}, Lock: new(discovery.Lock), Logger: slog.New(r.logs)}
	r.ok(errOf(finder.Record("store", "")))
	locked, err := finder.Find("store", "")
	r.ok(err)
	client, plugin := r.launchPath(locked.Path, "", locked.Pin())

	developing := finder
	developing.Overrides = map[string]string{"store": r.script(`exec "$SELF" development`)}
	override, err := developing.Find("store", "")
	r.ok(err)
	r.is(plugin.Reload(r.ctx, override.Path), goplugin.ErrChecksum) // Without an option, the pin stays.
	r.is(plugin.Reload(r.ctx, override.Path, locked.Pin(), override.Pin()), goplugin.ErrChecksum)
	r.ok(plugin.Reload(r.ctx, override.Path, override.Pin()))
	r.contains(r.do(client, &message{Op: "process"}).GetText(), `args=["development"]`)
	r.ok(plugin.Reload(r.ctx, locked.Path, locked.Pin()))
	r.contains(r.do(client, &message{Op: "process"}).GetText(), `args=["released"]`)

	r.ok(os.Rename(override.Path, released))
	r.is(errOf(finder.Find("store", "")), goplugin.ErrChecksum)
	r.is(r.failLaunch(locked.Path, "", goplugin.PhaseExec, "checksum mismatch", locked.Pin()), discovery.ErrChecksum)
}

func TestPinTakesWhatToolsPrint(t *testing.T) {
	r := newRig(t)
	path := r.script(`exec "$SELF"`)
	content, err := os.ReadFile(path)
	r.ok(err)
	for _, form := range []string{"sha256:%x", "%x  script\n", "SHA256 (script) = %X"} {
		client, _ := r.launchPath(path, "", goplugin.WithSHA256(fmt.Sprintf(form, sha256.Sum256(content))))
		r.do(client, &message{})
		wrong := goplugin.WithSHA256(fmt.Sprintf(form, sha256.Sum256(nil)))
		r.is(r.failLaunch(path, "", goplugin.PhaseExec, "checksum mismatch", wrong), goplugin.ErrChecksum)
	}
}
