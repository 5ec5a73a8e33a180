package release

import (
	"errors"
	"fmt"
	"strings"

	"oras.land/oras-go/v2/registry"
)

// In OpenTofu's layout, a version's tag names an index. The index has a manifest
// for each platform, and each manifest has one layer, which is the archive.
const (
	IndexType   = "application/vnd.opentofu.provider"
	TargetType  = "application/vnd.opentofu.provider-target"
	ArchiveType = "archive/zip"
)

// OpenTofu's layout has no place for a signature. These annotations add one that OpenTofu ignores,
// that appears at the same moment as the tag, and that survives a copy to another registry.
const (
	// SumsAnnotation, on the index, is the text of SHA256SUMS.
	SumsAnnotation = "dev.goplugin.sums"
	// SignatureAnnotation, on the index, is the binary signature of that text, in base64.
	SignatureAnnotation = "dev.goplugin.sums.signature"
	// KeyAnnotation, on the index, is the signer's armored public key.
	KeyAnnotation = "dev.goplugin.signing-key"
	// HashAnnotation, on a manifest's descriptor in the index, is the package's "h1:" hash.
	HashAnnotation = "dev.goplugin.package-hash"
	// ProtocolsAnnotation, on the index, is the release's [Protocols] in JSON.
	ProtocolsAnnotation = "dev.goplugin.protocols"
)

// Tag returns a version's tag. A tag cannot hold a plus sign.
func Tag(version string) string { return strings.ReplaceAll(version, "+", "_") }

// VersionOfTag is the inverse of [Tag].
func VersionOfTag(tag string) (version string, ok bool) {
	version, err := ParseVersion(strings.ReplaceAll(tag, "_", "+"))
	return version, err == nil && Tag(version) == tag
}

// Repository returns the HOST/PATH that an oci:// URL names for a plugin. As in OpenTofu's
// repository_template, ${hostname}, ${namespace} and ${type} stand for the parts of the address.
func Repository(ociURL string, address Address) (string, error) {
	if strings.ContainsAny(ociURL, "@?") {
		// The URL may hold a password, so the error does not repeat it.
		return "", errors.New("an oci:// URL takes no user, password, query or digest; write oci://HOST/PATH, and log in with docker login")
	}
	name := strings.NewReplacer("${hostname}", address.Host, "${namespace}", address.Namespace, "${type}", address.Type).
		Replace(strings.TrimRight(strings.TrimPrefix(ociURL, "oci://"), "/"))
	if reference, err := registry.ParseReference(name); err != nil || reference.Reference != "" {
		return "", fmt.Errorf("%q is not a repository; write oci://HOST/PATH, in lower case and with no tag", "oci://"+name)
	}
	return name, nil
}
