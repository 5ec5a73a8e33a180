package release

import "strings"

// Name gives the names of one version's files. In a mirror they lie in the address's directory.
type Name struct {
	Prefix, Type, Version string
}

func (n Name) stem() string { return n.Prefix + n.Type + "_" + n.Version + "_" }

// WithV returns the names that the files have where the version is written as v1.2.3.
func (n Name) WithV() Name {
	n.Version = "v" + n.Version
	return n
}

// Archive returns the name of one platform's zip file.
func (n Name) Archive(platform string) string { return n.stem() + platform + ".zip" }

// PlatformOf is the inverse of [Name.Archive].
func (n Name) PlatformOf(archive string) (platform string, ok bool) {
	platform = strings.TrimSuffix(strings.TrimPrefix(archive, n.stem()), ".zip")
	return platform, IsPlatform(platform) && n.Archive(platform) == archive
}

// Sums returns the name of the file that has the SHA-256 of each archive.
func (n Name) Sums() string { return n.stem() + "SHA256SUMS" }

// Signature returns the name of the detached, binary signature of the sums.
func (n Name) Signature() string { return n.Sums() + ".sig" }

// Key returns the name of the signer's armored public key.
func (n Name) Key() string { return n.stem() + "signing-key.asc" }

// Program returns the name of the executable, at the top of an archive.
func (n Name) Program(platform string) string {
	name := n.Prefix + n.Type + "_v" + n.Version
	if strings.HasPrefix(platform, "windows_") {
		name += ".exe"
	}
	return name
}

// IndexFile is the name of a [MirrorIndex].
const IndexFile = "index.json"

// MirrorIndex lists the versions that a network mirror has of one plugin.
type MirrorIndex struct {
	Versions map[string]struct{} `json:"versions"`
}

// MirrorVersion is VERSION.json, which has an archive for each platform.
type MirrorVersion struct {
	Archives map[string]MirrorArchive `json:"archives"`
	// Protocols is an addition to the mirror protocol, which OpenTofu ignores.
	Protocols Protocols `json:"protocols,omitempty"`
}

// MirrorArchive says where an archive is, relative to the document that names it.
type MirrorArchive struct {
	// Hashes start with "h1:", for the unpacked files, or "zh:", for the archive.
	Hashes []string `json:"hashes,omitempty"`
	URL    string   `json:"url"`
}
