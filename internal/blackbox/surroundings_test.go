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
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func init() {
	programs["round-trip"] = func() {
		if err := roundTrip(os.Args[1], os.Args[2:]); err != nil {
			fmt.Println("failed:", err)
			os.Exit(1)
		}
	}
	moreTraits["latin-1"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.WithInfo("", "1.0-b\xeata"), goplugin.WithFeatures("caf\xe9")}
	}
}

// roundTrip is a host that makes calls in both directions.
func roundTrip(path string, flags []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	opts := []goplugin.LaunchOption{mode(""), goplugin.WithInheritedEnv(), goplugin.WithHostServices(probev1plugin.BindProbe(newProbe()))}
	req := &message{Op: "callback"}
	if slices.Contains(flags, "outlive") {
		opts = append(opts, goplugin.WithOutliveHost())
	}
	if slices.Contains(flags, "foreign") {
		opts, req = append(opts, mode("foreign"), goplugin.WithInsecurePlaintext()), &message{}
	}
	client, plugin, err := probev1plugin.LaunchProbe(ctx, path, opts...)
	if err != nil {
		return err
	}
	for range 20 {
		if _, err = client.Do(ctx, req); err != nil {
			break
		}
	}
	return errors.Join(err, plugin.Close())
}

// unprivileged runs hosts as a user to whom permissions apply, which root is not.
type unprivileged struct {
	*rig
	// dir is open to that user, and has the test binary as "probe" and a directory "tmp".
	dir string
}

func newUnprivileged(t *testing.T) unprivileged {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "u")
	must(err)
	t.Cleanup(func() { must(os.RemoveAll(dir)) })
	u := unprivileged{newRig(t), dir}
	content, err := os.ReadFile(self())
	u.ok(err)
	u.ok(errors.Join(os.WriteFile(dir+"/probe", content, 0o755), os.Chmod(dir+"/probe", 0o755), os.Chmod(dir, 0o755)))
	u.mkdir("tmp", 0o777)
	return u
}

func (u unprivileged) mkdir(name string, mode os.FileMode) string {
	path := filepath.Join(u.dir, name)
	u.ok(errors.Join(os.Mkdir(path, mode), os.Chmod(path, mode)))
	return path
}

// host returns a host that starts after some shell commands, and whose plugin starts after others.
func (u unprivileged) host(beforeHost, beforePlugin string, flags ...string) *exec.Cmd {
	shim := filepath.Join(u.dir, "shim")
	u.ok(errors.Join(os.WriteFile(shim, []byte("#!/bin/sh\n"+beforePlugin+"\nexec "+u.dir+"/probe\n"), 0o755), os.Chmod(shim, 0o755)))
	cmd := exec.CommandContext(u.ctx, "/bin/sh", append([]string{"-c", beforeHost + "\nexec ./probe ./shim \"$@\"", "sh"}, flags...)...)
	cmd.Dir, cmd.Env = u.dir, append(os.Environ(), modeVariable+"=round-trip", "TMPDIR="+u.dir+"/tmp")
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func (u unprivileged) succeeds(what string, host *exec.Cmd) {
	u.Helper()
	if out, err := host.CombinedOutput(); err != nil {
		u.Errorf("with %s, the host ended with %v, want success:\n%s", what, err, out)
	}
	if left, _ := filepath.Glob(u.dir + "/*/goplugin*"); len(left) > 0 {
		u.Errorf("with %s, the host left %q behind", what, left)
	}
}

func TestAnyUmask(t *testing.T) {
	u := newUnprivileged(t)
	for _, mask := range []string{"0777", "0277", "0177", "0477", "0"} {
		u.succeeds("the host's umask "+mask, u.host("umask "+mask, "umask 022"))
		u.succeeds("the plugin's umask "+mask, u.host("", "umask "+mask))
	}
	u.succeeds("the umask 0777 and a plugin that may outlive its host", u.host("umask 0777", "", "outlive"))
	u.succeeds("the umask 0277 and a foreign plugin", u.host("umask 0277", "", "foreign"))
}

func TestAnyTemporaryDirectory(t *testing.T) {
	u := newUnprivileged(t)
	dirs := []string{"tmp", "./tmp/", u.dir + "/missing", u.dir + "/probe", u.mkdir("read-only", 0o555)}
	for _, name := range []string{"a b ", "caf\xe9", "caf\u00e9", "100%41", "a:b?c#d", "a|b", "a\nb", `'"$*`, strings.Repeat("long", 40)} {
		dirs = append(dirs, u.mkdir(name, 0o777))
	}
	for _, dir := range dirs {
		host := u.host("", "")
		host.Env = append(host.Env, "TMPDIR="+dir)
		u.succeeds(fmt.Sprintf("TMPDIR=%q", dir), host)
	}
}

func TestAnyEnvironment(t *testing.T) {
	u := newUnprivileged(t)
	// The proxy never answers, so a connection that went through it would fail the host.
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	u.ok(err)
	defer func() { u.ok(proxy.Close()) }()
	for _, setting := range []string{
		"export LC_ALL=tr_TR.ISO-8859-9 LANG=nonsense TZ=Nowhere/Land",
		"unset HOME PATH USER",
		fmt.Sprintf("p=http://%s; export HTTPS_PROXY=$p https_proxy=$p HTTP_PROXY=$p ALL_PROXY=$p grpc_proxy=$p NO_PROXY=", proxy.Addr()),
		"export GODEBUG=fips140=on",
		"export GODEBUG=fips140=only",
		"export GOMAXPROCS=1 GRPC_GO_LOG_SEVERITY_LEVEL=info GRPC_GO_LOG_VERBOSITY_LEVEL=99",
		"exec <&-",
	} {
		u.succeeds(setting, u.host(setting, setting))
	}
	u.succeeds("FIPS mode in the host alone", u.host("export GODEBUG=fips140=only", "unset GODEBUG"))
	u.succeeds("FIPS mode in the plugin alone", u.host("", "export GODEBUG=fips140=only"))
}

func TestFewDescriptors(t *testing.T) {
	u := newUnprivileged(t)
	u.succeeds("32 descriptors", u.host("ulimit -n 32", ""))
	// With very few, Go's runtime fails before main, and prints only the number of EMFILE.
	cause := regexp.MustCompile(`(?i)too many open files|runtime: \w+ failed with 24`)
	for limit := 8; limit < 20; limit++ {
		setting := fmt.Sprint("ulimit -n ", limit)
		for side, host := range map[string]func() *exec.Cmd{
			"host":   func() *exec.Cmd { return u.host(setting, "") },
			"plugin": func() *exec.Cmd { return u.host("", setting) },
		} {
			if out, err := host().CombinedOutput(); err != nil && !cause.Match(out) {
				t.Errorf("with %d descriptors for the %s, the failure does not name its cause:\n%s", limit, side, out[:min(len(out), 700)])
			}
		}
	}
}

// isolate gives a host namespaces of its own, or skips the test if this system does not allow that.
func (u unprivileged) isolate(host *exec.Cmd, namespaces uintptr) *exec.Cmd {
	host.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | namespaces,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	trial := exec.Command("/bin/sh", "-c", ":")
	trial.SysProcAttr = host.SysProcAttr
	if err := trial.Run(); err != nil {
		u.Skipf("this system allows no such namespace: %v", err)
	}
	return host
}

func TestNoLoopbackInterface(t *testing.T) {
	u := newUnprivileged(t)
	u.succeeds("no network", u.isolate(u.host("", ""), syscall.CLONE_NEWNET))
}

func TestAnyMountOfTheTemporaryDirectory(t *testing.T) {
	u := newUnprivileged(t)
	if out, err := u.isolate(u.host(`exec mount -t tmpfs none "$TMPDIR"`, ""), syscall.CLONE_NEWNS).CombinedOutput(); err != nil {
		t.Skipf("this system allows no mount in a namespace: %v\n%s", err, out)
	}
	for _, options := range []string{"noexec,nosuid,nodev", "ro", "nr_inodes=1"} {
		host := u.host("mount -t tmpfs -o "+options+` none "$TMPDIR" || exit`, "")
		u.succeeds("TMPDIR mounted "+options, u.isolate(host, syscall.CLONE_NEWNS))
	}
}

func TestNamesThatAreNotUTF8(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(t.TempDir(), "caf\xe9")
	r.ok(os.Symlink(self(), path))
	client, plugin := r.launchPath(path, "latin-1", goplugin.WithInfo("h\xf4te", "\xff"), goplugin.WithFeatures("\xff", "dry-run"))
	equal(r, plugin.Capabilities().Name, "caf\uFFFD")
	equal(r, plugin.Capabilities().Version, "1.0-b\uFFFDta")
	equal(r, plugin.Capabilities().Feature("caf\xe9"), goplugin.SupportYes)
	r.contains(r.do(client, &message{Op: "capabilities"}).GetText(), "h\uFFFDte "+goplugin.SupportYes.String())
}
