package install_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// inContainer reports whether the test may mount file systems. If not, it runs the test again in
// namespaces of its own, where it may.
func inContainer(t *testing.T) bool {
	if os.Getenv("INSTALL_TEST_MOUNTS") != "" {
		return true
	}
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "INSTALL_TEST_MOUNTS=1", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if cmd.Process == nil && os.Getenv("CI") != "true" {
		t.Skipf("needs user namespaces: %v", err)
	} else if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return false
}

func mount(t *testing.T, source, target, kind string, flags uintptr, options string) {
	t.Helper()
	must(t, syscall.Mount(source, target, kind, flags, options))
	t.Cleanup(func() { must(t, syscall.Unmount(target, syscall.MNT_DETACH)) })
}

// intoImage makes the project's files the lower layer of a container.
func (p *project) intoImage() {
	layers := p.t.TempDir()
	mount(p.t, "tmpfs", layers, "tmpfs", 0, "") // An upper layer cannot be on another overlay.
	must(p.t, os.CopyFS(layers+"/lower", os.DirFS(p.root)))
	must(p.t, os.Mkdir(layers+"/upper", 0o755))
	must(p.t, os.Mkdir(layers+"/work", 0o755))
	mount(p.t, "overlay", p.root, "overlay", 0, fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work,userxattr", layers))
}

func TestInAContainer(t *testing.T) {
	if !inContainer(t) {
		return
	}
	m := newMirror(t)
	m.publish(store, "1.0.0", entry{"link", "lib/dependency", os.ModeSymlink})
	m.publish(store, "1.1.0")
	mountLock := func(p *project) {
		outside := filepath.Join(p.t.TempDir(), "lock")
		write(p.t, outside, read(p.t, p.LockFile))
		mount(p.t, outside, p.LockFile, "", syscall.MS_BIND, "")
	}
	for name, prepare := range map[string]func(p *project){
		"plugins in the image": (*project).intoImage,
		"a mounted lock":       mountLock,
		"a mounted lock in a read-only directory": func(p *project) {
			mount(p.t, p.Dir, p.Dir, "", syscall.MS_BIND, "")
			mountLock(p)
			mount(p.t, p.root, p.root, "", syscall.MS_BIND|syscall.MS_REC, "")
			var system syscall.Statfs_t
			must(p.t, syscall.Statfs(p.root, &system))
			kept := uintptr(system.Flags) & (syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_NOEXEC)
			must(p.t, syscall.Mount("", p.root, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY|kept, ""))
		},
		"a volume among the plugins": func(p *project) {
			dir, saved := filepath.Join(p.Dir, "example.com"), filepath.Join(p.t.TempDir(), "saved")
			must(p.t, os.CopyFS(saved, os.DirFS(dir)))
			mount(p.t, "tmpfs", dir, "tmpfs", 0, "")
			must(p.t, os.CopyFS(dir, os.DirFS(saved)))
		},
	} {
		for _, foreign := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " foreign file ", foreign), func(t *testing.T) {
				// installed returns a project whose plugin has been damaged since the container started.
				installed := func() *project {
					p := newProject(t, m.dir)
					program := p.install("installed 1.0.0", store+"@1.0.0")[0].Path
					prepare(p)
					if foreign {
						write(t, filepath.Join(program, "..", "state.db"), "precious")
					} else {
						must(t, os.Remove(filepath.Join(program, "..", "link")))
					}
					return p
				}
				wantSetAside := func(dir string) {
					equal(t, "whether files were set aside", dir != "", foreign)
					if foreign {
						contains(t, filesIn(t, dir), "state.db=precious")
					}
				}
				p := installed()
				wantSetAside(p.install("repaired 1.0.0")[0].SetAside)
				p.runs(store, "1.0.0")

				p = installed()
				p.want("installed 1.1.0")(p.Upgrade(t.Context(), store+"@>= 1, < 2"))
				p.runs(store, "1.1.0")
				wantSetAside(p.want("removed 1.0.0, removed 1.1.0")(p.Remove(t.Context(), store))[0].SetAside)
				equal(t, "the lock", read(t, p.LockFile), "goplugin-lock 1\n")
				equal(t, "what is left of the plugin", strings.Count(p.state(), "example.com/acme"), 0)
			})
		}
	}

	t.Run("a lock that cannot be written", func(t *testing.T) {
		p := newProject(t, m.dir)
		write(t, p.install("installed 1.0.0", store+"@1.0.0")[0].Path, "damaged")
		p.intoImage()
		volume := t.TempDir()
		mount(t, "tmpfs", volume, "tmpfs", 0, "")
		write(t, volume+"/lock", read(t, p.LockFile))
		mount(t, volume+"/lock", p.LockFile, "", syscall.MS_BIND, "")
		must(t, syscall.Mount("", p.LockFile, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY, ""))
		p.refused(installing, []string{store + "@~1.0"}, syscall.EROFS, "goplugin.lock")
		p.install("repaired 1.0.0")
	})
}
