// Package install downloads plugins, verifies them, and pins them in a lock file,
// for a host's own command. Package discovery finds what it installs.
//
// A plugin's address is HOST/NAMESPACE/NAME. It comes from a Terraform provider registry at
// that host, or from a network mirror, a directory or an OCI repository. Tokens are read
// from TF_TOKEN_* and from what "terraform login" saved; an OCI registry gets Docker's credentials.
// The address github.com/OWNER/REPOSITORY stands for that repository's releases. GITHUB_TOKEN goes
// only to the server that GITHUB_SERVER_URL names, which by default is github.com.
//
// No plugin is run. Every change is all or nothing, even if the process is killed,
// and commands that change the same directory or lock file wait for each other.
package install

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/install/signature"
	"github.com/goplugin/goplugin/internal/install/source"
)

var (
	// ErrArgument means that an address, a constraint or a field of the [Installer] is malformed.
	ErrArgument = errors.New("invalid argument")
	// ErrNotFound means that there is no such plugin, version or platform.
	ErrNotFound = source.ErrNotFound
	// ErrSignature means that a signature is wrong, is missing, or is not the locked signer's.
	ErrSignature = signature.ErrInvalid
	// ErrChecksum means that a package is not the one that was published or locked. It is
	// [goplugin.ErrChecksum].
	ErrChecksum = goplugin.ErrChecksum
	// ErrNotApproved means that a package needs more than the lock or [Installer.Approve] allows.
	ErrNotApproved = errors.New("not approved")
	// ErrArchive means that an archive is malformed, lacks the program, has a path or a link
	// that leads outside it, or is past the limits of 4 GiB and 100,000 entries.
	ErrArchive = archive.ErrRefused
)

// Installer says where plugins go and where they come from. Only Dir is required.
// Its methods are safe for concurrent use.
type Installer struct {
	// Dir receives each plugin as HOST/NAMESPACE/NAME/VERSION/GOOS_GOARCH.
	Dir string
	// Prefix starts the name of each plugin's program, as in "acme-".
	Prefix string
	// LockFile is the lock's path. The default is goplugin.lock in the working directory.
	LockFile string
	// From is a network mirror's https:// URL, an oci:// repository, a GitHub server's URL with
	// "github+" before it, or a directory. In a repository, ${hostname}, ${namespace} and ${type}
	// stand for the parts of an address. The default is the source in the lock or, for a new plugin,
	// the host in its address.
	From string
	// Keys are OpenPGP public keys, armored or binary, one of which must have signed each plugin.
	// Without them, the key that a source offers is trusted on first use, and is then locked.
	Keys []byte
	// Approve is asked about a package whose manifest needs more than the lock has approved, and
	// about a version that drops its manifest. Such a package is refused if Approve is nil.
	// It is also asked when Install names a locked version that has a [Package.Surplus]: agreeing
	// takes that back, and declining is no error. One method never calls it concurrently. [Prompt]
	// returns one that asks the user.
	Approve func(context.Context, Package) (bool, error)
	// Protocols, unless it is empty, has the protocol versions that the host accepts. An install or
	// an upgrade passes over a version that is known to speak none of them.
	Protocols []int
	// Platform is GOOS_GOARCH. The default is this program's.
	Platform string
	// Offline refuses to ask any server. A directory still works as a source.
	Offline bool
	// Transport makes each HTTP request. The default uses HTTPS_PROXY, NO_PROXY and the system's
	// trust roots.
	Transport http.RoundTripper
	// Logger receives warnings, such as that a plugin is unsigned. The default is [slog.Default].
	Logger *slog.Logger
	// Progress, if it is set, is told how each download goes. One method never calls it
	// concurrently.
	Progress func(Event)
}

// Install installs plugins, each written as ADDRESS or ADDRESS@CONSTRAINT, and locks them.
// A locked plugin keeps its version unless the constraint excludes it, and also answers to
// the end of its address. Constraints are those of package discovery.
//
// With no plugins, Install gives exactly what is locked, and leaves the lock as it is.
// It asks no source about a plugin that is already there, and repairs one that has been changed.
// A repair replaces the program, and sets aside any other file that is not as it was published: see
// [Result.SetAside].
func (i Installer) Install(ctx context.Context, plugins ...string) ([]Result, error) {
	if len(plugins) == 0 {
		return i.install(ctx, restore, nil)
	}
	return i.install(ctx, add, plugins)
}

// Upgrade is [Installer.Install], except that it takes the best version that meets the given
// constraint, or else the locked one. With no plugins, it covers each that has a source. A changed
// signer, or a changed hash of the same version, is still an error.
//
// The version before stays in Dir, because a host may be running it. [Installer.Remove] deletes it.
func (i Installer) Upgrade(ctx context.Context, plugins ...string) ([]Result, error) {
	return i.install(ctx, upgrade, plugins)
}

// Rollback returns plugins to the version that was locked before, with the grants, the constraint
// and the hashes that the lock had then. It asks no source if that version is still in Dir. A lock
// remembers one step.
//
// If the present version has had a grant revoked, or is not in Dir to show that it has not, then
// [Installer.Approve] must agree to whatever the rollback would add to the present grants.
func (i Installer) Rollback(ctx context.Context, plugins ...string) ([]Result, error) {
	if len(plugins) == 0 {
		return nil, badArgument(errors.New("name a plugin to roll back"))
	}
	return i.install(ctx, rollback, plugins)
}

// Result says what happened to one plugin.
type Result struct {
	Address, Version string
	// Previous is the version that was locked before, if that was another one.
	Previous string
	Platform string
	// Path is the program's absolute path. After a removal it is empty.
	Path string
	// Source is "registry", a URL, or a directory, which may be relative to the lock file.
	Source string
	// Signer is the fingerprint of the signer's key. It is empty if the plugin is unsigned.
	Signer string
	// Hash is the "h1:" hash of the installed files.
	Hash string
	// Confined means that the package has a manifest, so that a host grants it only what is
	// approved.
	Confined bool
	Status   Status
	// SetAside is the directory that now has the files which were added to the package or changed
	// in it, and which a repair or a removal would have destroyed. It is empty if there were none.
	SetAside string
}

// Status is the outcome for one plugin.
type Status string

// These are the statuses.
const (
	Installed Status = "installed"
	// Unchanged means that the version was locked, and was there already.
	Unchanged Status = "unchanged"
	// Repaired means that the version was there, but was not as it was published.
	Repaired Status = "repaired"
	Removed  Status = "removed"
)

// Event is a step in one plugin's download.
type Event struct {
	Address, Version string
	Stage            Stage
	// Done and Total count the archive's bytes. Total is -1 while it is
	// unknown, and Done goes back to 0 if the download starts again.
	Done, Total int64
}

// Stage is how far a download has come. The last is [Verified] or [Failed].
type Stage string

// These are the stages. A verified plugin is installed only if all the others are verified too.
const (
	Downloading Stage = "downloading"
	Verifying   Stage = "verifying"
	Verified    Stage = "verified"
	Failed      Stage = "failed"
)
