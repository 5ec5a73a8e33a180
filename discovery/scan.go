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
)

// versioned also allows the protocol suffix of Terraform's providers, as in "random_v3.9.0_x5".
var versioned = regexp.MustCompile(`^(.+)_v(\d[^_]*)(?:_x\d+)?$`)

// scan is what the directories hold, in the order of the search.
type scan struct {
	prefix, platform string
	plugins          []Plugin
	// skipped explains the files that look like plugins and cannot be used.
	skipped []skippedFile
}

type skippedFile struct{ name, why string }

func (s *scan) skip(name, format string, args ...any) {
	s.skipped = append(s.skipped, skippedFile{name, fmt.Sprintf(format, args...)})
}

// walk reads a directory. Under the top one, a mirror's address is host, namespace, type and version.
func (s *scan) walk(dir string, address ...string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		// What is not named like a host, such as lost+found, need not be readable.
		if errors.Is(err, fs.ErrNotExist) || len(address) > 0 && !strings.Contains(address[0], ".") {
			return nil
		}
		return fmt.Errorf("search for plugins: %w", err)
	}
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
		switch isDir := leadsToDir(entry, file); {
		case strings.HasPrefix(entry.Name(), "."):
		case isDir && len(address) == 3:
			err = s.readRelease(file, path.Join(address...))
		case isDir:
			err = s.walk(file, append(slices.Clip(address), entry.Name())...)
		case len(address) == 0:
			s.readFile(file)
		case len(address) == 3 && filepath.Ext(file) == ".zip" && strings.Contains(entry.Name(), s.platform):
			s.skip(path.Join(address...), "%s is packed; unpack it into VERSION/%s beside it", file, s.platform)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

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
	name, version, ok := s.split(filepath.Base(file))
	if !ok {
		return
	}
	if version != "" {
		if version, ok = canonicalVersion(version); !ok {
			s.skip(name, "%s does not end in a version such as _v1.2.3", file)
			return
		}
	}
	s.add(name, version, file)
}

// readRelease considers the directory of one version in a mirror.
func (s *scan) readRelease(dir, name string) error {
	version, ok := canonicalVersion(filepath.Base(dir))
	if !ok {
		return nil
	}
	entries, err := os.ReadDir(filepath.Join(dir, s.platform))
	if errors.Is(err, fs.ErrNotExist) {
		s.skip(name, "%s has no build for %s", dir, s.platform)
		return nil
	} else if err != nil {
		return fmt.Errorf("search for plugins: %w", err)
	}
	for _, entry := range entries {
		if short, _, ok := s.split(entry.Name()); ok && short == path.Base(name) {
			s.add(name, version, filepath.Join(dir, s.platform, entry.Name()))
		}
	}
	return nil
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

func (s *scan) add(name, version, file string) {
	if err := checkExecutable(file, s.platform); err != nil {
		s.skip(name, "%v", err)
		return
	}
	p := Plugin{Name: name, Version: version, Platform: s.platform, Path: file}
	for _, earlier := range s.plugins {
		if earlier.Name != name || earlier.Version != version {
			continue
		}
		if sameFile(earlier.Path, file) {
			return
		}
		if p.ShadowedBy == "" {
			p.ShadowedBy = earlier.Path
		}
	}
	s.plugins = append(s.plugins, p)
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
