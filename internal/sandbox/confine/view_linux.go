//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
)

// access is what a plugin may do with a path, beyond reading it.
type access int

const (
	mayExecute access = 1 << iota
	mayWrite
	// mayConnect lets a plugin reach the Unix sockets of other processes.
	mayConnect
)

// maxLinks is the kernel's own limit on the links in one path.
const maxLinks = 40

// view is the files that a plugin can see. Each is at the path that it has for the host.
type view struct {
	// entries is keyed by paths that have no links in them.
	entries map[string]entry
	// links holds the target of each link on the way to an entry.
	links map[string]string
	// writable lists the paths of the policy's Write, resolved.
	writable []string
	// seen saves looking at /usr and its like again for every path.
	seen map[string]fs.FileMode
}

type entry struct {
	access access
	mode   fs.FileMode
}

// newView returns a view of the policy's own paths.
func newView(p Policy) (*view, error) {
	v := &view{entries: map[string]entry{}, links: map[string]string{}, seen: map[string]fs.FileMode{}}
	for _, path := range p.Write {
		resolved, _, err := v.resolve(path)
		if err != nil {
			return nil, fmt.Errorf("sandbox: Write: %w", err)
		}
		if cgroup, _, err := v.resolve(p.Cgroup); p.Cgroup != "" && err == nil && within(cgroup, resolved) {
			return nil, fmt.Errorf("sandbox: Write has %s, where the plugin could change the limits of its own Cgroup", path)
		}
		v.writable = append(v.writable, resolved)
	}
	for _, path := range p.Read {
		if err := v.grant(path, mayExecute); err != nil {
			return nil, fmt.Errorf("sandbox: Read: %w", err)
		}
	}
	for i, path := range p.Write {
		granted := mayWrite
		if p.Subprocesses {
			granted |= mayExecute
		}
		if v.seen[v.writable[i]]&fs.ModeSocket != 0 {
			granted |= mayConnect
		}
		if err := v.grant(path, granted); err != nil {
			return nil, fmt.Errorf("sandbox: Write: %w", err)
		}
	}
	return v, nil
}

func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// resolve follows an absolute path as the kernel would, and also returns the links that it met.
func (v *view) resolve(path string) (resolved string, links map[string]string, err error) {
	resolved, links = "/", map[string]string{}
	v.seen["/"] = fs.ModeDir
	for rest, followed := path, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		mode, known := v.seen[next]
		if !known {
			info, err := os.Lstat(next)
			if err != nil {
				return "", nil, err
			}
			mode = info.Mode()
			v.seen[next] = mode
		}
		if mode&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		followed++
		if followed > maxLinks {
			return "", nil, &fs.PathError{Op: "resolve", Path: path, Err: unix.ELOOP}
		}
		links[next], err = os.Readlink(next)
		if err != nil {
			return "", nil, err
		}
		rest = links[next] + "/" + rest
		if filepath.IsAbs(rest) {
			resolved = "/"
		}
	}
	return resolved, links, nil
}

// follow resolves a path, and keeps its links for the sandbox. It refuses a link that an
// earlier run of the plugin could have planted in order to widen the grants of the next run.
func (v *view) follow(path string) (string, error) {
	resolved, links, err := v.resolve(path)
	if err != nil {
		return "", err
	}
	for link := range links {
		for _, dir := range v.writable {
			if within(link, dir) && !within(resolved, dir) {
				return "", fmt.Errorf("%s leads out of %s through the link %s, which the plugin can change; name the link's target", path, dir, link)
			}
		}
	}
	if within(resolved, "/proc") {
		return "", fmt.Errorf("%s cannot be granted, since the sandbox has a /proc of its own", path)
	}
	maps.Copy(v.links, links)
	return resolved, nil
}

// add makes a path visible, and returns it resolved.
func (v *view) add(path string, granted access) (string, error) {
	resolved, err := v.follow(path)
	if err == nil {
		v.entries[resolved] = entry{v.entries[resolved].access | granted, v.seen[resolved]}
	}
	return resolved, err
}

// grant adds a path of the policy. It refuses every link that the plugin can change, even one that stays
// within the writable directory, since the link would decide which files are read-only in the next run.
func (v *view) grant(path string, granted access) error {
	if _, err := v.add(path, granted); err != nil {
		return err
	}
	_, links, err := v.resolve(path)
	for link := range links {
		for _, dir := range v.writable {
			if within(link, dir) {
				return fmt.Errorf("%s goes through the link %s, which the plugin can change; name the link's target", path, link)
			}
		}
	}
	return err
}

// addExisting adds those of the paths that this system has.
func (v *view) addExisting(granted access, paths ...string) {
	for _, path := range paths {
		_, _ = v.add(path, granted) // A path that cannot be added is simply not there for the plugin.
	}
}

// above returns the nearest entry that holds a path, other than the path's own.
func (v *view) above(path string) (entry, bool) {
	for path != "/" {
		path = filepath.Dir(path)
		if e, ok := v.entries[path]; ok {
			return e, true
		}
	}
	return entry{}, false
}

// readWithinWrite returns a path of the policy's Read that only a mount can keep read-only.
func (v *view) readWithinWrite(p Policy) (read, write string) {
	for _, path := range p.Read {
		resolved, _, err := v.resolve(path)
		if err != nil || slices.Contains(v.writable, resolved) {
			continue
		}
		for _, dir := range v.writable {
			if within(resolved, dir) {
				return path, dir
			}
		}
	}
	return "", ""
}

// accessFor returns the view as the supervisor asks for it. With mounts, the nearest entry decides
// whether a path can be written, where Landlock alone adds up all the entries above the path.
func (v *view) accessFor(mounts bool, workDir string) func(string) supervisor.Access {
	leads := map[string]bool{workDir: true}
	for path := range v.entries {
		for path != "/" {
			path = filepath.Dir(path)
			leads[path] = true
		}
	}
	return func(path string) supervisor.Access {
		found := supervisor.Access{Leads: leads[path]}
		for last := ""; filepath.IsAbs(path) && path != last; last, path = path, filepath.Dir(path) {
			e, granted := v.entries[path]
			if !granted {
				continue
			}
			found.Write = found.Write || e.access&mayWrite != 0 && (!mounts || !found.Read)
			found.Connect = found.Connect || e.access&mayConnect != 0
			found.Read = true
		}
		return found
	}
}

// shows reports whether a resolved path is visible.
func (v *view) shows(path string) bool {
	_, own := v.entries[path]
	_, held := v.above(path)
	return own || held
}
