//go:build linux && (amd64 || arm64)

package confine

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const sharedMemoryDir = "/dev/shm"

var streamLinks = map[string]string{
	"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
}

// root adds the steps that give init a root directory in which there is only a view.
type root struct {
	*image
	view *view
	made map[string]bool
}

// build leaves every mount read-only, unless its path may be written. The plugin's private directory
// serves for staging, and as /dev/shm unless the host's is granted.
func (r *root) build(private, workDir string) {
	r.needing("make the mounts private")
	r.call(unix.SYS_MOUNT, zero, r.text("/"), zero, num(unix.MS_REC|unix.MS_PRIVATE), zero)
	trees := map[string]arg{}
	mounts := r.view.mounts()
	for _, path := range slices.Sorted(maps.Keys(mounts)) {
		trees[path] = r.cloneTree(path, mounts[path])
	}
	if !r.view.shows(sharedMemoryDir) {
		trees[sharedMemoryDir] = r.cloneTree(private, attributes(r.view.entries[private]))
	}
	r.send(tagProc, r.cloneTree("/proc", attributes(entry{})))
	r.leave()
	whole, wholeGranted := trees["/"]
	delete(trees, "/")

	r.needing("make a root directory")
	if wholeGranted {
		r.attach(whole, private)
	} else {
		r.call(unix.SYS_MOUNT, r.text("sandbox"), r.text(private), r.text("tmpfs"), num(unix.MS_NOSUID|unix.MS_NODEV), r.text("mode=755"))
		r.call(unix.SYS_MKDIRAT, cwd, r.text(private+"/proc"), num(0o555))
	}
	r.call(unix.SYS_CHDIR, r.text(private))
	// The kernel allows this only while the host's /proc is in sight. The subset leaves out /proc/sys and its like.
	r.needing(mountProc)
	r.call(unix.SYS_MOUNT, r.text("proc"), r.text("proc"), r.text("proc"),
		num(unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC), r.text("subset=pid,hidepid=ptraceable"))
	r.needing("change the root directory")
	r.call(unix.SYS_PIVOT_ROOT, r.text("."), r.text("."))

	for _, path := range slices.Sorted(maps.Keys(trees)) {
		r.doing("mount %s", path)
		if _, held := r.view.above(path); !held && (path == sharedMemoryDir || r.view.entries[path].mode.IsDir()) {
			r.makeDir(path)
		} else if !held {
			r.makeDir(filepath.Dir(path))
			r.call(unix.SYS_MKNODAT, cwd, r.text(path), num(unix.S_IFREG|0o444), zero)
		}
		r.attach(trees[path], path)
	}
	if !wholeGranted {
		r.furnish(workDir)
		r.doing("make the root directory read-only")
		r.restrict(cwd, "/", 0, unix.MOUNT_ATTR_RDONLY)
	}
	// The host's root directory lies on top of the new one, where ".." would lead to it.
	r.needing("unmount the host's root directory")
	r.call(unix.SYS_UMOUNT2, r.text("."), num(unix.MNT_DETACH))
}

// furnish adds the links and the working directory, where no mount has brought them.
func (r *root) furnish(workDir string) {
	links := maps.Clone(streamLinks)
	maps.Copy(links, r.view.links)
	for path, target := range links {
		if !r.view.shows(path) {
			r.doing("make the link %s", path)
			r.makeDir(filepath.Dir(path))
			r.call(unix.SYS_SYMLINKAT, r.text(target), cwd, r.text(path))
		}
	}
	if !r.view.shows(workDir) {
		r.doing("make the working directory")
		r.makeDir(workDir)
	}
}

// mounts returns the attributes of each mount. It leaves out a path that the mount above already shows in the right way.
func (v *view) mounts() map[string]uint64 {
	mounts := map[string]uint64{}
	for path, e := range v.entries {
		if above, held := v.above(path); held && attributes(above) == attributes(e) {
			continue
		}
		mounts[path] = attributes(e)
		if e.access&mayWrite != 0 {
			continue
		}
		// A plugin could rename a writable directory that leads to a read-only path, and make the
		// path anew with other content. The kernel refuses to rename a mount point.
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			above, _ := v.above(dir)
			if own, granted := v.entries[dir]; above.access&mayWrite != 0 && (!granted || own.access&mayWrite != 0) {
				mounts[dir] = attributes(above)
			}
		}
	}
	return mounts
}

// attributes makes even a writable device read-only, which stops chmod and still lets the device be written to.
func attributes(e entry) uint64 {
	switch {
	case e.mode&fs.ModeDevice != 0:
		return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
	case e.access&mayWrite != 0:
		return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	}
	return unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY
}

func (r *root) cloneTree(path string, set uint64) arg {
	r.reaching(path)
	source := r.reach(path, r.view.seen[path])
	r.needing("copy a mount")
	const flags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	tree := r.call(unix.SYS_OPEN_TREE, source, r.text(""), num(flags))
	r.restrict(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, set)
	return tree
}

func (r *root) restrict(dir arg, path string, flags int, set uint64) {
	r.call(unix.SYS_MOUNT_SETATTR, dir, r.text(path), num(flags), r.data(bytesOf(unix.MountAttr{Attr_set: set})), num(unix.MOUNT_ATTR_SIZE_VER0))
}

func (r *root) attach(tree arg, path string) {
	r.call(unix.SYS_MOVE_MOUNT, tree, r.text(""), cwd, r.text(path), num(unix.MOVE_MOUNT_F_EMPTY_PATH))
	r.call(unix.SYS_CLOSE, tree)
}

func (r *root) makeDir(path string) {
	if path != "/" && !r.made[path] {
		r.makeDir(filepath.Dir(path))
		r.call(unix.SYS_MKDIRAT, cwd, r.text(path), num(0o755))
		r.made[path] = true
	}
}
