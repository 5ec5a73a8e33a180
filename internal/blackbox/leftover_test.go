//go:build unix

package blackbox_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// witnessVariable names the file that the trait "slow-hook" writes.
const witnessVariable = "PROBE_WITNESS"

func init() {
	// This host launches its first argument with the traits in its second, prints the plugin's id, and waits to be killed.
	programs["doomed-host"] = func() {
		_, plugin, err := probev1plugin.LaunchProbe(context.Background(), os.Args[1], goplugin.WithInheritedEnv(), mode(os.Args[2]))
		must(err)
		fmt.Println(plugin.PID())
		<-plugin.Done()
	}
	programs["ignore-sigchld"] = func() {
		signal.Ignore(syscall.SIGCHLD)
		closeAPluginWithAChild()
	}
	moreTraits["slow-hook"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.OnShutdown(func(context.Context) error {
			time.Sleep(1100 * time.Millisecond) // Most of the 1.5 seconds that hooks are promised.
			return os.WriteFile(os.Getenv(witnessVariable), nil, 0o600)
		})}
	}
}

func closeAPluginWithAChild() {
	client, plugin, err := probev1plugin.LaunchProbe(context.Background(), self(), mode(""))
	must(err)
	must(errOf(client.Do(context.Background(), &message{Op: "child"})))
	must(plugin.Close())
}

// startDoomedHost returns a host, and a function that waits for its launch and returns the plugin's id.
func (r *rig) startDoomedHost(path, traits string) (host *exec.Cmd, pluginPID func() int) {
	host = exec.CommandContext(r.ctx, self(), path, traits)
	host.Env = append(os.Environ(), modeVariable+"=doomed-host")
	host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := host.StdoutPipe()
	r.ok(err)
	r.ok(host.Start())
	return host, func() int {
		line, err := bufio.NewReader(stdout).ReadString('\n')
		r.ok(err)
		pid, err := strconv.Atoi(strings.TrimSpace(line))
		r.ok(err)
		return pid
	}
}

func (r *rig) killHostsGroup(host *exec.Cmd) {
	r.signal(-host.Process.Pid, syscall.SIGKILL)
	r.says(host.Wait(), "killed")
	r.eventually("the plugin, its child and its directory are gone", r.leftovers)
}

func TestHostDiesWhileThePluginIsFrozen(t *testing.T) {
	r := newRig(t)
	witness := filepath.Join(t.TempDir(), "witness")
	t.Setenv(witnessVariable, witness)
	host, pluginPID := r.startDoomedHost(r.script(`sleep 600 & exec "$SELF"`), "slow-hook")
	r.freeze(pluginPID())
	r.killHostsGroup(host)
	r.ok(errOf(os.Stat(witness))) // The hook was woken, and was not cut short.
}

func TestHostDiesBeforeThePluginServes(t *testing.T) {
	r := newRig(t)
	started := filepath.Join(t.TempDir(), "started")
	host, _ := r.startDoomedHost(r.script(`trap '' TERM; sleep 600 & touch `+started+`; wait`), "")
	r.eventually("the plugin has started", func() error { return errOf(os.Stat(started)) })
	r.killHostsGroup(host)
}

func TestHostDiesTogetherWithThePlugin(t *testing.T) {
	r := newRig(t)
	host, pluginPID := r.startDoomedHost(r.script(`sleep 600 & exec "$SELF"`), "")
	pid := pluginPID()
	r.freeze(host.Process.Pid)
	r.signal(pid, syscall.SIGKILL)
	r.killHostsGroup(host)
}

// Behind this script the plugin answers Hello but does not watch its host, as one in another language may not.
func TestHostDiesAndThePluginDoesNotNotice(t *testing.T) {
	r := newRig(t)
	host, pluginPID := r.startDoomedHost(r.script(`trap '' TERM; unset GOPLUGIN_LIFELINE; "$SELF"; exit`), "")
	pluginPID()
	r.killHostsGroup(host)
}

// With no guard, as on a system that has no shell, a plugin that is serving does the guard's work itself.
func TestHostDiesTogetherWithItsGuard(t *testing.T) {
	r := newRig(t)
	host, pluginPID := r.startDoomedHost(r.script(`sleep 600 & exec "$SELF"`), "")
	plugin := pluginPID()
	r.freeze(host.Process.Pid) // So that it cannot replace the guard.
	guards := 0
	for _, process := range r.processes() {
		if process.parent == host.Process.Pid && process.pid != plugin {
			r.signal(process.pid, syscall.SIGKILL)
			guards++
		}
	}
	equal(r, guards, 1)
	r.killHostsGroup(host)
}

func TestHostIgnoresSIGCHLD(t *testing.T) {
	r := newRig(t)
	host := exec.CommandContext(r.ctx, self())
	host.Env = append(os.Environ(), modeVariable+"=ignore-sigchld")
	if output, err := host.CombinedOutput(); err != nil {
		t.Fatalf("the host ended with %v, want a clean Close:\n%s", err, output)
	}
}
