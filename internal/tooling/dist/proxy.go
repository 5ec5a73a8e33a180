package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

const proxyName = "proxy"

// addToProxy adds the release to a directory in the layout of Go's module proxy protocol.
// Earlier versions stay, because other modules may require them.
func (r *release) addToProxy(zip []byte) error {
	mod, modErr := os.ReadFile(filepath.Join(r.root, "go.mod"))
	path, pathErr := module.EscapePath(r.module.Path)
	version, versionErr := module.EscapeVersion(r.module.Version)
	info, infoErr := json.Marshal(struct {
		Version string
		Time    time.Time
	}{r.module.Version, r.committed})
	dir := filepath.Join(r.out, proxyName, path, "@v")
	if err := errors.Join(modErr, pathErr, versionErr, infoErr, os.MkdirAll(dir, 0o777)); err != nil {
		return err
	}
	// The go command asks for @latest only if the list is empty, which it is until there is a tag.
	for name, content := range map[string][]byte{version + ".zip": zip, version + ".mod": mod, version + ".info": info, "../@latest": info} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o666); err != nil {
			return err
		}
	}
	log.Print(filepath.Join(r.out, proxyName))
	return addToList(filepath.Join(dir, "list"), r.module.Version)
}

func addToList(path, version string) error {
	listed, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	versions := strings.Fields(string(listed))
	// The protocol leaves pseudo-versions out. Listed, a build of uncommitted changes could become @latest for good.
	if !module.IsPseudoVersion(version) && !strings.HasSuffix(version, dirtySuffix) {
		versions = append(versions, version)
	}
	semver.Sort(versions)
	return os.WriteFile(path, []byte(strings.Join(append(slices.Compact(versions), ""), "\n")), 0o666)
}
