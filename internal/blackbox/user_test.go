//go:build linux

package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// The ids need no entry in the system's database. Each user has the group sharedGroup.
const (
	pluginUser  = 61001
	otherUser   = 61002
	sharedGroup = 61003
)

func init() {
	moreOps["uid"] = func(*probe, context.Context, *message) (*message, error) {
		return &message{Number: int64(os.Getuid())}, nil
	}
	programs["dial"] = func() {
		_, err := net.Dial("unix", os.Args[1])
		fmt.Print(err)
	}
	programs["unprivileged-host"] = func() {
		client, plugin, err := probev1plugin.LaunchProbe(context.Background(), os.Args[0], mode(""), serving(newProbe()),
			goplugin.WithSocketGroup(fmt.Sprint(sharedGroup)), goplugin.WithCommand(asUser(pluginUser)))
		must(err)
		must(errors.Join(callBothWays(context.Background(), client, plugin), plugin.Close()))
	}
}

// asUser is a wrapper that changes the user itself, so that the host cannot tell.
func asUser(uid int, flags ...string) func(*exec.Cmd) error {
	return func(cmd *exec.Cmd) (err error) {
		wrapper := []string{"setpriv", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), fmt.Sprint("--groups=", sharedGroup)}
		cmd.Args = append(append(append(wrapper, flags...), cmd.Path), cmd.Args[1:]...)
		cmd.Path, err = exec.LookPath("setpriv")
		return err
	}
}

// publicCopy returns a copy of the test binary that every user can run. Only root can run it as another user.
func (r *rig) publicCopy() string {
	if os.Geteuid() != 0 {
		r.Skip("only root can run a plugin as another user")
	}
	dir, err := os.MkdirTemp("/tmp", "public")
	r.ok(err)
	r.Cleanup(func() { must(os.RemoveAll(dir)) })
	content, err := os.ReadFile(self())
	path := filepath.Join(dir, "probe")
	r.ok(errors.Join(err, os.Chmod(dir, 0o755), os.WriteFile(path, content, 0o755)))
	return path
}

// callBothWays uses each kind of socket that the two sides have, as the user pluginUser.
func callBothWays(ctx context.Context, client probev1plugin.Probe, plugin *goplugin.Plugin) error {
	if resp, err := client.Do(ctx, &message{Op: "uid"}); resp.GetNumber() != pluginUser {
		return fmt.Errorf("the plugin's user is %d, want %d: %w", resp.GetNumber(), pluginUser, err)
	}
	id, lease, err := goplugin.BrokerOffer(ctx, plugin, probev1plugin.BindProbe(newProbe()))
	if err != nil {
		return err
	}
	defer lease.Release()
	handle, _, err := goplugin.ShareReader(ctx, plugin, strings.NewReader("data"))
	return errors.Join(err,
		errOf(client.Do(ctx, callback(callback(nil)))),
		errOf(client.Do(ctx, &message{Op: "read", Readers: readers(handle)})),
		errOf(client.Do(ctx, &message{Op: "dial-broker", Number: int64(id)})))
}

// dialAs returns what a user gets for connecting to each of a plugin's sockets.
func (r *rig) dialAs(program string, user *syscall.Credential, plugin *goplugin.Plugin) []string {
	sockets, err := filepath.Glob(filepath.Dir(goplugin.HostAddress(plugin)) + "/??????????")
	r.ok(err)
	atLeast(r, "the number of sockets", len(sockets), 2)
	var results []string
	for _, socket := range sockets {
		cmd := exec.Command(program, socket)
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), modeVariable+"=dial"), &syscall.SysProcAttr{Credential: user}
		output, err := cmd.Output()
		r.ok(err)
		results = append(results, string(output))
	}
	return results
}

func TestCredential(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		path := r.publicCopy()
		content, err := os.ReadFile(path)
		r.ok(err)
		user := &syscall.Credential{Uid: pluginUser, Gid: sharedGroup}
		client, plugin := r.launchPath(path, "", serving(newProbe()), quickRestart(1), pinned(content), goplugin.WithCommand(func(cmd *exec.Cmd) error {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
			return nil
		}))
		r.ok(callBothWays(r.ctx, client, plugin))
		_ = as[*goplugin.CrashError](r, errOf(client.Do(r.ctx, &message{Op: "exit"})))
		r.ok(callBothWays(r.ctx, client, plugin))
		for _, result := range r.dialAs(path, user, plugin) {
			equal(r, result, "<nil>")
		}
		for _, result := range r.dialAs(path, &syscall.Credential{Uid: otherUser, Gid: sharedGroup}, plugin) {
			r.contains(result, "permission denied")
		}
		r.ok(os.RemoveAll(filepath.Dir(goplugin.HostAddress(plugin)))) // A cleaner of temporary files does the same.
		r.ok(callBothWays(r.ctx, client, plugin))
		r.ok(plugin.Close())
		r.is(errOf(os.Stat(filepath.Dir(goplugin.HostAddress(plugin)))), os.ErrNotExist)
	})
}

func TestWrapperThatChangesTheUser(t *testing.T) {
	testtool.Require(t, "setpriv")
	onEveryCarrier(t, func(r *rig) {
		path, wrapper := r.publicCopy(), goplugin.WithCommand(asUser(pluginUser))
		_ = r.failLaunch(path, "", goplugin.PhaseHandshake, "goplugin.WithSocketGroup", wrapper)

		client, plugin := r.launchPath(path, "", serving(newProbe()), wrapper, goplugin.WithSocketGroup(fmt.Sprint(sharedGroup)))
		r.ok(callBothWays(r.ctx, client, plugin))
		for _, result := range r.dialAs(path, &syscall.Credential{Uid: otherUser, Gid: otherUser}, plugin) {
			r.contains(result, "permission denied")
		}
		r.ok(os.RemoveAll(filepath.Dir(goplugin.HostAddress(plugin)))) // A cleaner of temporary files does the same.
		r.ok(callBothWays(r.ctx, client, plugin))
		r.ok(plugin.Close())
		r.is(errOf(os.Stat(filepath.Dir(goplugin.HostAddress(plugin)))), os.ErrNotExist)
	})
}

// The host is an ordinary user that may change its ids and nothing more, as with a rule for sudo.
func TestSocketGroupBetweenTwoOrdinaryUsers(t *testing.T) {
	testtool.Require(t, "setpriv")
	r := newRig(t)
	cmd := exec.CommandContext(r.ctx, r.publicCopy())
	cmd.Env = append(os.Environ(), modeVariable+"=unprivileged-host")
	r.ok(asUser(otherUser, "--inh-caps=+setuid,+setgid", "--ambient-caps=+setuid,+setgid")(cmd))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("the host failed: %v\n%s", err, output)
	}
}
