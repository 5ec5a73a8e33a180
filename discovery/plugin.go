package discovery

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/grant"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/pkghash"
)

// Plugin is an installed executable.
type Plugin struct {
	// Name is the file's name without the prefix and the version. In a mirror it is
	// the address, such as "registry.terraform.io/hashicorp/random".
	Name string
	// Version is a semantic version with no "v", or empty if the file has none.
	Version string
	// Platform is what the file was found for, such as "linux_amd64".
	Platform string
	// Path is absolute.
	Path string
	// SHA256 is the file's checksum. It is empty for an override, and in [Finder.List].
	SHA256 string
	// Override means that the file comes from [Finder.Overrides].
	Override bool
	// ShadowedBy is the path of the file that is used in place of this one: an
	// override, or an earlier file with the same name and version.
	ShadowedBy string
	// PackageHash covers every file in Path's directory, as Terraform's "h1:" hash. It is set for a
	// plugin in a mirror if the lock has such a hash or, with no lock, if the plugin is a script.
	PackageHash string

	// unlocked means that the checksums are the ones that Find read, and not a lock's.
	unlocked bool
	// approved is from the lock, and may be nil.
	approved *manifest.Needs
}

// paperwork matches the files that a release has for people, and that no program needs.
var paperwork = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|readme|changelog)(-\w+)?(\.(md|txt|rst))?$`)

// Pin returns the option that checks the plugin's checksums again at each start, so that a file
// which changes after [Finder.Find] is not run. A plugin from [Finder.List] has none yet, and is
// pinned as it is when Pin is called. An override is not pinned: its option only lets
// [goplugin.Plugin.Reload] drop the digest of the file that ran before.
//
// A locked program that is all of its package runs as with [goplugin.WithSHA256], from a sealed
// copy, and so does a locked file of the flat layout. Any other program runs as with
// [goplugin.WithRunInPlace], so that it finds the files beside it.
//
// With a PackageHash, each start checks the whole package, so the plugin must not write there.
// To keep Python from doing so, the option sets PYTHONDONTWRITEBYTECODE.
func (p Plugin) Pin() goplugin.CommandOption {
	switch {
	case p.PackageHash != "":
		return bridge.Pin(p.SHA256, p.verifyPackage, p.unlocked || p.hasNeighbours())
	case p.SHA256 != "":
		return bridge.Pin(p.SHA256, nil, p.unlocked || p.hasNeighbours())
	case p.Override:
		return goplugin.WithoutSHA256()
	}
	present, err := lockfile.Measure(p.Path, false)
	if err != nil {
		// An option cannot fail, so the start does.
		matchesNothing := strings.Repeat("0", 2*sha256.Size)
		return bridge.Pin(matchesNothing, func(string) error { return fmt.Errorf("pin the plugin: %w", err) }, false)
	}
	return bridge.Pin(programSum(present), nil, true)
}

// Confine is [Plugin.Pin], and also runs a package that has a manifest in a sandbox of exactly what
// the lock has approved, with the approved variables beside the usual ones, and no others even
// under [goplugin.WithInheritedEnv]. With no lock, and for an override that has a goplugin.json
// beside it, the manifest's needs take the place of an approval. Any other plugin is not confined.
// A policy from sandbox.With replaces all that the package is granted, its variables too.
//
// config fills each ${name} in the needs, and must fit the manifest's schema unless it is nil. It
// is not sent to the plugin: do that in a start hook.
func (p Plugin) Confine(config json.RawMessage) goplugin.CommandOption {
	pin := p.Pin()
	granted := p.asPackage().Command(config)
	return bridge.CommandOption(func(c *bridge.Command) {
		pin.ApplyCommand(c)
		c.Package = granted
	})
}

func (p Plugin) asPackage() grant.Package {
	return grant.Package{
		Program: p.Path, HasDir: p.Override || strings.Contains(p.Name, "/"),
		Approved: p.approved, Unlocked: p.unlocked || p.Override,
	}
}

// hasNeighbours reports whether the plugin's package has other files that the program may look for.
func (p Plugin) hasNeighbours() bool {
	if !p.hasPackage() {
		return false
	}
	names, _ := fileNames(filepath.Dir(p.Path)) // The start reports a directory that is gone.
	return slices.ContainsFunc(names, func(name string) bool {
		return name != filepath.Base(p.Path) && name != manifest.FileName && !paperwork.MatchString(name)
	})
}

func (p Plugin) withHashes(hashes lockfile.Hashes) Plugin {
	p.SHA256, p.PackageHash = programSum(hashes), hashes.Package
	return p
}

// hasPackage reports whether the plugin has a directory of its own, as it does in a mirror. A
// directory that holds only a link to the program does not count, since the program is elsewhere.
func (p Plugin) hasPackage() bool {
	if !strings.Contains(p.Name, "/") {
		return false
	}
	entries, _ := os.ReadDir(filepath.Dir(p.Path)) // Hashing the directory reports a failure.
	return len(entries) != 1 || entries[0].Type() != fs.ModeSymlink
}

// isScript takes a file that cannot be read for none. Hashing that file reports the cause.
func isScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // It is only read.
	head := make([]byte, 2)
	_, err = io.ReadFull(file, head)
	return err == nil && string(head) == "#!"
}

// verifyPackage does not read a program that the launch checks itself.
func (p Plugin) verifyPackage(pinned string) error {
	known := pkghash.Files{}
	if pinned == p.Path {
		known[filepath.Base(p.Path)] = p.SHA256
	}
	err := lockfile.VerifyPackage(filepath.Dir(p.Path), p.PackageHash, known)
	if errors.Is(err, ErrChecksum) {
		return fmt.Errorf("%w; a plugin must not write there; if it was installed, %s", err, restoreHint)
	}
	return err
}

// String returns the name and the version.
func (p Plugin) String() string { return strings.TrimSpace(p.Name + " " + p.Version) }
