package publish

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/leftover"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/pkghash"
)

// planFiles publishes a directory as it is, or else each of its subdirectories for the platform
// that it is named after.
func planFiles(r *Request) ([]part, error) {
	dirs, err := platformDirs(r.Path)
	if err != nil {
		return nil, err
	}
	platforms := r.Platforms
	var shared *tree
	if len(dirs) == 0 {
		if shared, err = readTree(r, r.Path); err != nil {
			return nil, err
		}
		if len(platforms) == 0 {
			if len(shared.machineCode) > 0 {
				return nil, invalid("%s is machine code, so the files do not run everywhere; say where they do, as in --platform %s_%s",
					shared.machineCode[0].path, runtime.GOOS, runtime.GOARCH)
			}
			platforms = unixPlatforms
		}
	} else if len(platforms) == 0 {
		platforms = dirs
	}
	var parts []part
	unmatched := slices.Clone(r.Include)
	for _, platform := range platforms {
		files := shared
		if files == nil {
			if !slices.Contains(dirs, platform) {
				return nil, invalid("%s has no directory for %s; it has %s", r.Path, platform, strings.Join(dirs, ", "))
			}
			if files, err = readTree(r, filepath.Join(r.Path, platform)); err != nil {
				return nil, err
			}
			if files.has(manifest.FileName) {
				return nil, invalid("%s has its own %s, but a release has one for all platforms; move it to %s",
					files.dir, manifest.FileName, r.Path)
			}
		}
		isNative, err := files.checkProgram(r.stem(), platform)
		if err != nil {
			return nil, err
		}
		if err := files.checkMachineCode(r, platform, isNative); err != nil {
			return nil, err
		}
		if err := files.checkCase(platform); err != nil {
			return nil, err
		}
		parts = append(parts, part{platform, files})
		unmatched = slices.DeleteFunc(unmatched, files.has)
	}
	if len(unmatched) > 0 {
		return nil, invalid("--include %s names no file; give its path as the archive would have it", unmatched[0])
	}
	return parts, nil
}

// platformDirs returns the entries of dir if every one of them is a directory with a name such as
// linux_amd64.
func platformDirs(dir string) (platforms []string, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || entry.Name() == manifest.FileName {
			continue
		}
		info, err := os.Stat(filepath.Join(dir, entry.Name()))
		if isDir := err == nil && info.IsDir(); !isDir || !isPlatform(entry.Name()) {
			return nil, nil
		}
		platforms = append(platforms, entry.Name())
	}
	return platforms, nil
}

// tree is the files of a directory that go into an archive.
type tree struct {
	dir         string
	members     []member
	machineCode []machineCode
}

func (t *tree) gather(context.Context, string) ([]member, error) { return t.members, nil }

// has reports whether a name is that of a member, or of a directory that has one.
func (t *tree) has(name string) bool {
	return slices.ContainsFunc(t.members, func(m member) bool { return strings.HasPrefix(m.name+"/", name+"/") })
}

func readTree(r *Request, dir string) (*tree, error) {
	// WalkDir would not follow dir if it were a link.
	root, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	t, filter := &tree{dir: dir}, &sieve{request: r, root: dir, pythonFiles: map[string]bool{}}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(root, path)
		if err != nil {
			return err
		}
		if entry.IsDir() {
			if !filter.keepsDir(filepath.ToSlash(name)) {
				return fs.SkipDir
			}
			return nil
		}
		m, err := readMember(filepath.ToSlash(name), filepath.Join(dir, name))
		if err != nil {
			return err
		}
		if keep, err := filter.keepsFile(m); !keep {
			return err
		}
		if m.mode == link && !pkghash.LinkStaysInside(m.name, m.target) {
			return invalid("the link %s leads to %s, which will not be there once the plugin is installed; "+
				"replace it with a copy, as npm install --install-links does, or with a relative link inside %s", m.path, m.target, dir)
		}
		t.members = append(t.members, m)
		return nil
	})
	t.machineCode = findMachineCode(t.members)
	return t, err
}

func readMember(name, path string) (member, error) {
	m := member{name: name, path: path, mode: ordinary}
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return m, err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		m.mode, m.target = link, filepath.ToSlash(target)
		return m, err
	case !info.Mode().IsRegular():
		return m, fmt.Errorf("%s is not a file, a directory or a link, so it cannot be published; remove it", path)
	case info.Mode()&0o100 != 0:
		m.mode = executable
	case runtime.GOOS == "windows" && formatOf(path) != data:
		m.mode = executable // Windows has no permission that marks a program.
	}
	return m, nil
}

// checkProgram makes sure that a host on the platform will find a program among the files, and can
// run it. It reports whether that program is machine code.
func (t *tree) checkProgram(stem, platform string) (isNative bool, _ error) {
	goos, _, _ := strings.Cut(platform, "_")
	want := stem
	if goos == "windows" {
		want += ".exe"
	}
	problem := invalid("%s is not a Go package, and has no program for %s; name the plugin's program %s, or check --prefix", t.dir, platform, want)
	for _, m := range t.members {
		rest, ok := strings.CutPrefix(m.name, stem)
		if !ok || strings.Contains(rest, "/") || rest != "" && rest[0] != '_' && rest[0] != '.' || leftover.IsFile(m.name) {
			continue
		}
		if isExe := strings.EqualFold(filepath.Ext(rest), ".exe"); isExe != (goos == "windows") {
			continue
		}
		info, err := os.Stat(m.path)
		code, isNative := readMachineCode(m)
		switch format := code.format; {
		case err != nil || !info.Mode().IsRegular():
			problem = invalid("%s does not lead to a file", m.path)
		case goos != "windows" && runtime.GOOS != "windows" && info.Mode()&0o100 == 0:
			problem = invalid("%s is not executable; run chmod +x on it", m.path)
		case format == data:
			problem = invalid("%s is not a program; a script must start with a line such as #!/usr/bin/env node, "+
				"with no byte order mark before it", m.path)
		case format == script && hasCRLF(m.path):
			problem = invalid("%s has Windows's line endings, so its first line names no interpreter; save it with LF", m.path)
		case !code.fits(platform, true):
			problem = invalid("%s does not run on %s; check --platform", m.path, platform)
		default:
			return isNative, nil
		}
	}
	return false, problem
}

// checkCase refuses names that would be one file where the archive is unpacked.
func (t *tree) checkCase(platform string) error {
	if !strings.HasPrefix(platform, "darwin_") && !strings.HasPrefix(platform, "windows_") {
		return nil
	}
	seen := map[string]string{}
	for _, m := range t.members {
		folded := strings.ToLower(m.name)
		if other, ok := seen[folded]; ok {
			return invalid("%s cannot have both %s and %s, because it ignores letter case; rename one, or leave that platform out", platform, other, m.name)
		}
		seen[folded] = m.name
	}
	return nil
}
