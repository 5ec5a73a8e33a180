package discovery

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/lockfile"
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
	// SHA256 is set if the file has been checked against a lock, or recorded in one.
	SHA256 string
	// Override means that the file comes from [Finder.Overrides].
	Override bool
	// ShadowedBy is the path of the file that is used in place of this one: an
	// override, or an earlier file with the same name and version.
	ShadowedBy string
	// PackageHash is set if the lock covers every file in Path's directory, as it
	// does for what package install has installed. It is Terraform's "h1:" hash.
	PackageHash string
}

// Pin returns the option that checks the locked digest again at each start, so
// that a file which changes after [Finder.Find] is not run. If the plugin is not
// pinned, the option does nothing, except that for an override it lets
// [goplugin.Plugin.Reload] drop the digest of the file that ran before.
//
// With a PackageHash, each start checks the whole package, so the plugin must not write there.
// To keep Python from doing so, the option sets PYTHONDONTWRITEBYTECODE.
func (p Plugin) Pin() goplugin.CommandOption {
	switch {
	case p.PackageHash != "":
		return bridge.Pin(p.SHA256, p.verifyPackage)
	case p.SHA256 != "":
		return goplugin.WithSHA256(p.SHA256)
	case p.Override:
		return goplugin.WithoutSHA256()
	}
	return goplugin.WithEnv()
}

func (p Plugin) verifyPackage() error {
	err := lockfile.VerifyPackage(filepath.Dir(p.Path), p.PackageHash)
	if errors.Is(err, ErrChecksum) {
		return fmt.Errorf("%w; %s", err, restoreHint)
	}
	return err
}

// String returns the name and the version.
func (p Plugin) String() string { return strings.TrimSpace(p.Name + " " + p.Version) }
