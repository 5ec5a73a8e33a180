package discovery

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/inuse"
	"github.com/goplugin/goplugin/internal/leftover"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/versions"
)

// versioned also allows the protocol suffix of Terraform's providers, as in "random_v3.9.0_x5".
var versioned = regexp.MustCompile(`^(.+)_v(\d[^_]*)(?:_x\d+)?$`)

// scan is what the directories hold, in the order of the search.
type scan struct {
	prefix, platform string
	plugins          []Plugin
	// byName has the same plugins, under the result of [foldAddress].
	byName map[string][]Plugin
	// skipped and strays explain a plugin that is not found. See [scan.nearMisses].
	skipped []skippedFile
	strays  []strayFile
	// barren has the places under which no build was found. Links can give a directory any number
	// of addresses, and such a one is read under only the first of them.
	barren map[place]bool
	// builds counts the directories that were found for a version and the platform.
	builds int
}

// place is a directory at one level of a mirror. Its path leads through no link.
type place struct {
	path  string
	depth int
}

// index sorts the plugins by name, keeping the order of each plugin's files, and rebuilds byName.
func (s *scan) index() {
	slices.SortStableFunc(s.plugins, func(a, b Plugin) int { return strings.Compare(foldAddress(a.Name), foldAddress(b.Name)) })
	s.byName = map[string][]Plugin{}
	for _, p := range s.plugins {
		s.remember(p)
	}
}

func (s *scan) remember(p Plugin) {
	key := foldAddress(p.Name)
	s.byName[key] = append(s.byName[key], p)
}

// walk reads one of the finder's directories, and then calls itself for each level of a mirror:
// address grows to a host, a namespace and a type, under which are the versions. The directories on
// the way are in above, by their real paths.
func (s *scan) walk(dir string, address, above []string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		resolved = dir // Reading it gives the reason.
	}
	here := place{resolved, len(address)}
	if s.barren[here] || slices.Contains(above, resolved) {
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		// A directory that is not named like a host, such as lost+found, need not be readable.
		if errors.Is(err, fs.ErrNotExist) || len(address) > 0 && !strings.Contains(address[0], ".") {
			return nil
		}
		return fmt.Errorf("search for plugins: %w", err)
	}
	above = append(slices.Clip(above), resolved)
	buildsBefore := s.builds
	for _, entry := range entries {
		if err := s.readEntry(dir, entry, address, above); err != nil {
			return err
		}
	}
	s.barren[here] = len(address) > 0 && s.builds == buildsBefore
	return nil
}

func (s *scan) readEntry(dir string, entry fs.DirEntry, address, above []string) error {
	name := entry.Name()
	file := filepath.Join(dir, name)
	switch isDir := leadsToDir(entry, file); {
	case strings.HasPrefix(name, "."):
	case isDir && leftover.IsDir(name):
		if len(address) == 3 {
			s.skip(path.Join(address...), leftoverReason, file)
		}
	case isDir && len(address) == 3:
		return s.readRelease(file, path.Join(address...))
	case isDir:
		return s.walk(file, append(slices.Clip(address), name), above)
	case len(address) == 0:
		s.readFile(file)
	case len(address) == 3 && isArchive(file):
		if strings.Contains(strings.ToLower(name), s.platform) {
			s.skip(path.Join(address...), "%s is packed; unpack it into VERSION/%s beside it", file, s.platform)
		}
	default:
		s.strays = append(s.strays, strayFile{path: file, nested: true})
	}
	return nil
}

const leftoverReason = "%s is named like a backup or an unfinished copy; rename it to use it"

// leadsToDir follows links, which installers make to whole directories.
func leadsToDir(entry fs.DirEntry, file string) bool {
	if entry.IsDir() || entry.Type().IsRegular() {
		return entry.IsDir()
	}
	info, err := os.Stat(file)
	return err == nil && info.IsDir()
}

// readFile considers a file of the flat layout.
func (s *scan) readFile(file string) {
	s.strays = append(s.strays, strayFile{path: file}) // It may be a misspelling of another plugin's file.
	name, version, ok := s.split(filepath.Base(file))
	if !ok {
		return
	}
	if leftover.IsFile(filepath.Base(file)) {
		s.skip(name, leftoverReason, file)
		return
	}
	if version != "" {
		version, ok = versions.Canonical(version)
		if !ok {
			s.skip(name, "%s does not end in a version such as _v1.2.3", file)
			return
		}
	}
	s.add(name, version, file)
}

// readRelease considers the directory of one version in a mirror.
func (s *scan) readRelease(dir, address string) error {
	version, ok := versions.Canonical(filepath.Base(dir))
	if !ok {
		s.skip(address, "%s is not named for a version such as 1.2.3", dir)
		names, _ := fileNames(dir) // They only help to explain a failure.
		for _, name := range names {
			s.strays = append(s.strays, strayFile{path: filepath.Join(dir, name), nested: true})
		}
		return nil
	}
	if inuse.IsRemoved(dir) {
		return nil
	}
	build := filepath.Join(dir, s.platform)
	names, err := fileNames(build)
	if errors.Is(err, fs.ErrNotExist) {
		others, _ := fileNames(dir) // They only help to explain a failure.
		// An installer keeps files beside the platforms' directories.
		others = slices.DeleteFunc(others, func(name string) bool { return strings.Contains(name, ".") })
		s.skip(address, "%s has no build for %s; it has %s", dir, s.platform, listNames(others))
		return nil
	} else if err != nil {
		return fmt.Errorf("search for plugins: %w", err)
	}
	s.builds++
	s.readBuild(build, names, address, version)
	return nil
}

// readBuild finds the program among the files of one version and platform. A file that is
// named as in the flat layout is best. Otherwise Terraform's rule applies: the first
// file whose name is the prefix and the type, followed by "_" or ".". Last comes
// a program that is named as its repository is, with the prefix and in any letter case.
func (s *scan) readBuild(dir string, names []string, address, version string) {
	kind := path.Base(address)
	stem := s.prefix + strings.ToLower(kind)
	var exact, loose, asRepository []string
	for _, name := range names {
		short, suffix, hasPrefix := s.split(name)
		_, isVersion := versions.Canonical(suffix)
		named := hasPrefix && (short == kind || short == strings.ToLower(kind))
		switch {
		case leftover.IsFile(name):
		case named && (suffix == "" || isVersion):
			exact = append(exact, name)
		case isArchive(name):
		case named || strings.HasPrefix(name, stem+"_") || strings.HasPrefix(name, stem+"."):
			loose = append(loose, name)
		case hasPrefix && strings.EqualFold(s.prefix+short, kind):
			asRepository = append(asRepository, name)
		}
	}
	loose = append(loose, asRepository...)
	if len(exact)+len(loose) == 0 {
		s.skip(address, "%s has no program named %s or %[2]s_*; it has %s", dir, stem, listNames(names))
	}
	found := false
	for _, name := range exact {
		found = s.add(address, version, filepath.Join(dir, name)) || found
	}
	for _, name := range loose {
		found = found || s.add(address, version, filepath.Join(dir, name))
	}
}

func fileNames(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (s *scan) split(base string) (name, version string, ok bool) {
	name, ok = strings.CutPrefix(base, s.prefix)
	if hasExe(name) {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	if match := versioned.FindStringSubmatch(name); match != nil {
		name, version = match[1], match[2]
	}
	return name, version, ok && name != ""
}

// add records a plugin, and reports whether its file can be run.
func (s *scan) add(name, version, file string) bool {
	if fileName := name + filepath.Base(file); plaintext.Line(fileName) != fileName {
		s.skip(name, "%s has a control character in its name; rename it", file)
		return false
	}
	if err := checkExecutable(file, s.platform); err != nil {
		s.skip(name, "%v", err)
		return false
	}
	p := Plugin{Name: name, Version: version, Platform: s.platform, Path: file}
	for _, earlier := range s.byName[foldAddress(name)] {
		if earlier.Version != version {
			continue
		}
		if sameFile(earlier.Path, file) {
			return true
		}
		if p.ShadowedBy == "" {
			p.ShadowedBy = earlier.Path
		}
	}
	s.plugins = append(s.plugins, p)
	s.remember(p)
	return true
}

func checkExecutable(file, platform string) error {
	info, err := os.Stat(file)
	forWindows := strings.HasPrefix(platform, "windows_")
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", file)
	case forWindows != hasExe(file):
		return fmt.Errorf("%s is not for %s: programs end in .exe on Windows, and only there", file, platform)
	case !forWindows && runtime.GOOS != "windows" && info.Mode()&0o111 == 0:
		return fmt.Errorf("%s is not executable; run chmod +x on it", file)
	}
	return nil
}

func hasExe(name string) bool { return strings.EqualFold(filepath.Ext(name), ".exe") }

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
