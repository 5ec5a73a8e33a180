//go:build unix

package blackbox_test

import (
	"crypto/tls"
	"encoding/base64"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestEveryListenerIsPrivate(t *testing.T) {
	r := newRig(t)
	r.onLane = true
	defer syscall.Umask(syscall.Umask(0))
	client, plugin := r.launch("")
	_, lease, err := goplugin.BrokerOffer(r.ctx, plugin, probev1plugin.BindProbe(newProbe()))
	r.ok(err)
	defer lease.Release()
	dir := filepath.Dir(goplugin.HostAddress(plugin))
	info, err := os.Stat(dir)
	r.ok(err)
	equal(r, info.Mode(), fs.ModeDir|0o700)
	equal(r, int(info.Sys().(*syscall.Stat_t).Uid), os.Getuid())

	stranger, err := mtls.NewIdentity()
	r.ok(err)
	sockets, err := filepath.Glob(dir + "/*")
	r.ok(err)
	atLeast(r, "the sockets of the plugin, its lanes, the host and the broker", len(sockets), 4)
	for _, socket := range sockets {
		for _, certificates := range [][]tls.Certificate{nil, stranger.Config(nil).Certificates} {
			conn, err := net.Dial("unix", socket)
			r.ok(err)
			secure := tls.Client(conn, &tls.Config{Certificates: certificates, InsecureSkipVerify: true, NextProtos: []string{"h2"}})
			// Each kind of server speaks first, if it accepts the client.
			r.says(errOf(secure.Read(make([]byte, 1))), "remote error: tls:")
			r.ok(conn.Close())
		}
	}
	r.do(client, &message{})
}

func TestHostRefusesAnotherCertificate(t *testing.T) {
	r := newRig(t)
	other, err := mtls.NewIdentity()
	r.ok(err)
	announced := base64.RawStdEncoding.EncodeToString(other.Certificate)
	liar := r.script(`"$SELF" | { read -r _; IFS='|' read -r a b c d e _; echo "$a|$b|$c|$d|$e|` + announced + `"; cat; }`)
	_ = r.failLaunch(liar, "", goplugin.PhaseConnect, "not the one that it announced")
}

func TestChecksum(t *testing.T) {
	r := newRig(t)
	content, err := os.ReadFile(self())
	r.ok(err)
	client, _ := r.launch("", pinned(content))
	r.do(client, &message{})

	witness := filepath.Join(t.TempDir(), "ran")
	_ = r.failLaunch(r.script("touch "+witness), "", goplugin.PhaseExec, "checksum mismatch", pinned(content))
	r.is(errOf(os.Stat(witness)), fs.ErrNotExist)
}

func TestChecksumRefusesAnotherRoot(t *testing.T) {
	r := newRig(t)
	content, err := os.ReadFile(self())
	r.ok(err)
	_ = r.failLaunch(self(), "", goplugin.PhaseExec, "set Chroot", pinned(content), goplugin.WithCommand(func(cmd *exec.Cmd) error {
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: "/"}
		return nil
	}))
}

func TestPinnedShimRunsThePluginBesideIt(t *testing.T) {
	r := newRig(t)
	shim := r.script(`exec "$(dirname "$0")/real"`)
	r.ok(os.Symlink(self(), filepath.Join(filepath.Dir(shim), "real")))
	content, err := os.ReadFile(shim)
	r.ok(err)
	client, _ := r.launchPath(shim, "", pinned(content))
	r.do(client, &message{})
}
