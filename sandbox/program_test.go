//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/sandbox"
)

// systemPython is the distribution's, which every user can run.
const systemPython = "/usr/bin/python3"

func requireProgram(t *testing.T, name string) string {
	t.Helper()
	if _, err := os.Stat("/bin/sh"); err != nil {
		t.Skip("this machine has no programs but the tests")
	}
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
	return path
}

// runScript runs a script that is no plugin, and returns what it wrote to stderr.
func runScript(t *testing.T, interpreter, source string, opts ...goplugin.LaunchOption) string {
	t.Helper()
	script := filepath.Join(t.TempDir(), "script")
	must(t, os.WriteFile(script, []byte("#!"+interpreter+"\n"+source), 0o700))
	var printed strings.Builder
	r, err := tryLaunch(t, script, append(opts, goplugin.WithOutput(nil, &printed))...)
	expectError(t, err, "exit status 0")
	if strings.Contains(r.log.String(), "the sandbox refused") {
		t.Errorf("an ordinary program has caused a warning:\n%s", r.log)
	}
	return strings.TrimSpace(printed.String())
}

// Each part of these scripts prints its name if it works.
const (
	pythonScript = `
import concurrent.futures, ctypes, http.server, mimetypes, multiprocessing.shared_memory, os, shutil, signal
import socket, ssl, subprocess, sys, tempfile, threading, urllib.request

def works(name, condition):
    print(name if condition else "not " + name, file=sys.stderr)

if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        works("pool", list(pool.map(abs, [-1, -2])) == [1, 2])
    memory = multiprocessing.shared_memory.SharedMemory(create=True, size=10)
    memory.buf[0] = 7
    again = multiprocessing.shared_memory.SharedMemory(memory.name)
    works("shared", again.buf[0] == 7)
    memory.unlink()
    works("blas", ctypes.CDLL("libblas.so.3"))
    works("types", mimetypes.guess_type("a.html")[0] == "text/html")
    works("interfaces", (1, "lo") in socket.if_nameindex())
    with socket.create_connection(("db.test", int(sys.argv[1]))) as conn:
        conn.sendall(b"ping")
        works("name", conn.recv(4) == b"ping")
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    with socket.create_server(("127.0.0.1", port)) as server, socket.create_connection(("localhost", port)):
        works("port", server.accept())
    child = subprocess.Popen(["sleep", "60"], start_new_session=True)
    os.setpriority(os.PRIO_PROCESS, child.pid, 19)
    works("proc", "sleep" in open(f"/proc/{child.pid}/stat").read())
    works("descriptors", "2" in os.listdir(f"/proc/{child.pid}/fd"))
    os.killpg(child.pid, signal.SIGTERM)
    works("group", child.wait() == -signal.SIGTERM)
    os.chdir(tempfile.mkdtemp())
    open("a", "w").close()
    os.chmod("a", 0o640)
    os.utime("a", ns=(1, 2_000_000_003))
    os.truncate("a", 0)
    os.symlink("a", "link")
    os.utime("link", (5, 6), follow_symlinks=False)
    os.utime("link", ns=(1, 2_000_000_003))
    copied = os.stat(shutil.copy2("a", "b"))
    works("copy", (copied.st_mode & 0o777, copied.st_mtime_ns, os.lstat("link").st_mtime) == (0o640, 2_000_000_003, 6))
`
	nodeScript = `
const os = require("os"), dns = require("dns").promises, { execFileSync } = require("child_process");
const works = (name, condition) => console.error(condition ? name : "not " + name);
(async () => {
  works("interfaces", os.networkInterfaces().lo[0].address === "127.0.0.1");
  works("cpus", os.cpus().length > 0 && os.totalmem() > 0 && os.uptime() > 0);
  works("lookup", (await dns.lookup("db.test")).address === "127.0.0.1");
  works("resolve", (await dns.resolve4("db.test"))[0] === "127.0.0.1");
  works("child", Number(execFileSync(process.execPath, ["-p", "process.memoryUsage().rss"])) > 0);
  const conn = require("net").connect(Number(process.argv[2]), "db.test", () => conn.write("ping"));
  conn.on("data", (reply) => works("name", String(reply) === "ping"));
})();
`
)

func TestOrdinaryScripts(t *testing.T) {
	sandboxtest.ResolveToLoopback(t)
	address, _ := echo(t, "tcp", "127.0.0.1:0")
	policy := sandbox.Policy{Subprocesses: true, Connect: []string{address, fmt.Sprint("db.test:", port(address))}}
	for _, c := range []struct{ interpreter, source, want string }{
		{systemPython, pythonScript, "pool shared blas types interfaces name port proc descriptors group copy"},
		{"node", nodeScript, "interfaces cpus lookup resolve child name"},
	} {
		t.Run(filepath.Base(c.interpreter), func(t *testing.T) {
			interpreter := requireProgram(t, c.interpreter)
			if _, err := os.Stat("/etc/debian_version"); err != nil {
				t.Skip("the scripts use Debian's libraries")
			}
			got := runScript(t, interpreter, c.source, confined(t, policy), goplugin.WithArgs(fmt.Sprint(port(address))))
			if strings.ReplaceAll(got, "\n", " ") != c.want {
				t.Errorf("the script printed:\n%s\nwant %q", got, c.want)
			}
		})
	}
}

// TestShellExpandsPatternsWhileItsChildrenEnd has a shell whose handler of SIGCHLD restarts no call.
func TestShellExpandsPatternsWhileItsChildrenEnd(t *testing.T) {
	dir := shortDir(t)
	const source = `missed=0
for round in $(seq 100); do
	/bin/true &
	for try in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16; do
		set -- "$DIR"/*
		[ -e "$1" ] || missed=$((missed + 1))
	done
done
echo "missed $missed" >&2`
	writeFile(t, dir, "file")
	policy := confined(t, sandbox.Policy{Read: []string{dir}, Subprocesses: true})
	if got := runScript(t, requireProgram(t, "/bin/sh"), source, policy, goplugin.WithEnv("DIR="+dir)); got != "missed 0" {
		t.Errorf("the script printed %q, want no miss", got)
	}
}

func TestUnreadableProgramIsExplained(t *testing.T) {
	program := copyOfSelf(t, shortDir(t))
	must(t, os.Chmod(program, 0o111))
	expectError(t, second(tryLaunch(t, program, confined(t, sandbox.Policy{}))), "can be run but not read")
}

func TestVirtualEnvironment(t *testing.T) {
	venv := shortDir(t)
	must(t, exec.Command(requireProgram(t, systemPython), "-m", "venv", "--without-pip", venv).Run())
	policy := confined(t, sandbox.Policy{Read: []string{venv}})
	if got := runScript(t, venv+"/bin/python3", "import sys; print(sys.prefix, file=sys.stderr)", policy); got != venv {
		t.Errorf("the script's prefix is %q, want %q", got, venv)
	}

	// Neither an environment that is not granted nor a link to another program is taken at its word.
	must(t, os.Symlink(copyOfSelf(t, shortDir(t)), venv+"/bin/other"))
	for name, policy := range map[string]goplugin.LaunchOption{"python3": confined(t, sandbox.Policy{}), "other": policy} {
		must(t, os.WriteFile(venv+"/script", []byte("#!"+venv+"/bin/"+name+"\n"), 0o700))
		expectError(t, second(tryLaunch(t, venv+"/script", policy)), "is not in the host's PATH")
	}
}

func TestSharedMemoryDirectoryIsPrivate(t *testing.T) {
	if _, err := os.Stat("/dev/shm"); err != nil {
		t.Skip(err)
	}
	hosts, err := os.CreateTemp("/dev/shm", "sandbox-test")
	must(t, err)
	defer func() { must(t, errors.Join(hosts.Close(), os.Remove(hosts.Name()))) }()
	r, neighbour := launch(t, confined(t, sandbox.Policy{})), launch(t, confined(t, sandbox.Policy{}))
	r.expectDenied(t, "read", hosts.Name(), 0)
	r.expect(t, "write", hosts.Name(), "")
	r.expect(t, "read", hosts.Name(), "written")
	neighbour.expectDenied(t, "read", hosts.Name(), 0)
	launch(t).expect(t, "read", hosts.Name(), "")

	private, err := r.do("env", "TMPDIR", 0)
	must(t, err)
	r.expect(t, "symlink", writeFile(t, shortDir(t), "secret")+" "+private+"/link", "")
	expectError(t, second(r.do("read", "/dev/shm/link", 0)), "no such file|too many levels")
}

func TestChangesWithinWrite(t *testing.T) {
	dir := shortDir(t)
	file := writeFile(t, dir, "inner/file")
	r := launch(t, confined(t, sandbox.Policy{Write: []string{dir}}))
	for _, c := range []struct {
		op, path string
		mode     uint32
	}{
		{"chmod", file, 0o640}, {"fchmod", file, 0o604}, {"chmod-by-proc", file, 0o644},
		{"chmod", dir + "/inner", 0o2755}, // GNU chmod passes on the bit that a directory has inherited.
	} {
		var stat unix.Stat_t
		if err := cmp.Or(second(r.do(c.op, c.path, int(c.mode))), unix.Stat(c.path, &stat)); err != nil || stat.Mode&0o7777 != c.mode {
			t.Errorf("%s %s left the mode %o (%v), want %o", c.op, c.path, stat.Mode, err, c.mode)
		}
	}
	r.expect(t, "chown", file, "")
	r.expect(t, "truncate", file, "")
	r.expect(t, "read", file, "")
	if unix.Setxattr(file, "user.test", nil, 0) == nil {
		r.expect(t, "set-attribute", file, "")
		r.expect(t, "get-attribute", file, "")
	}

	r.expect(t, "rename", file+" "+dir+"/inner/renamed", "")
	if _, err := r.do("rename", dir+"/inner/renamed "+dir+"/moved", 0); imitates(oldestKernel) {
		expectError(t, err, "cross-device") // The manual says so of kernels before 5.19.
	} else {
		must(t, err)
	}
}
