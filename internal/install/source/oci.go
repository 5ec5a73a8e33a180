package source

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	oras "oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/release"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// maxVersions bounds what a list of many pages can make this process hold.
const maxVersions = 100_000

// oci reads a repository in OpenTofu's layout for providers.
type oci struct {
	Params
	path string
	// repository is set by the first request.
	repository *oras.Repository
}

func newOCI(location string, params Params) (Source, error) {
	path, err := release.Repository(location, params.Address)
	return &oci{Params: params, path: path}, err
}

func (o *oci) connect(ctx context.Context) (err error) {
	if o.repository == nil {
		o.repository, err = o.Client.Repository(ctx, o.path)
	}
	return err
}

func (o *oci) Versions(ctx context.Context) (versions []string, _ error) {
	if err := o.connect(ctx); err != nil {
		return nil, err
	}
	addPage := func(tags []string) error {
		for _, tag := range tags {
			if version, ok := release.VersionOfTag(tag); ok {
				versions = append(versions, version)
			}
		}
		if len(versions) > maxVersions {
			return fmt.Errorf("oci://%s has more versions than the limit of %d", o.path, maxVersions)
		}
		return nil
	}
	err := o.Client.Resume(ctx, func(ctx context.Context) error {
		versions = nil
		return o.repository.Tags(ctx, "", addPage)
	})
	return versions, o.explain(err)
}

func (o *oci) Release(ctx context.Context, version, _ string) (Release, error) {
	if err := o.connect(ctx); err != nil {
		return Release{}, err
	}
	var index ocispec.Index
	if err := o.readManifest(ctx, release.Tag(version), &index); err != nil {
		return Release{}, err
	}
	if index.ArtifactType != release.IndexType {
		return Release{}, fmt.Errorf("%s:%s is not a plugin: its artifact type is %.80q, not %s", o.path, release.Tag(version), index.ArtifactType, release.IndexType)
	}
	if len(index.Manifests) > maxPlatforms {
		return Release{}, errManyPlatforms
	}
	r, err := signedRelease(index.Annotations)
	if err != nil {
		return Release{}, err
	}
	for _, target := range index.Manifests {
		if target.ArtifactType != release.TargetType || target.Platform == nil {
			continue
		}
		platform := target.Platform.OS + "_" + target.Platform.Architecture
		// A platform may come in variants, such as arm/v7. The one that names none runs anywhere.
		if _, seen := r.Archives[platform]; !release.IsPlatform(platform) || seen && target.Platform.Variant != "" {
			continue
		}
		archive, err := o.archive(ctx, target, o.name(version).Archive(platform))
		archive.Err = err
		r.Archives[platform] = archive
	}
	return r, nil
}

// signedRelease returns a release that has what an index's annotations say, and no archive yet.
func signedRelease(annotations map[string]string) (_ Release, err error) {
	r := Release{Archives: map[string]Archive{}}
	r.Protocols = release.ParseProtocols([]byte(annotations[release.ProtocolsAnnotation]))
	if sums, ok := annotations[release.SumsAnnotation]; ok {
		r.Sums = []byte(sums)
	}
	if keys, ok := annotations[release.KeyAnnotation]; ok {
		r.Keys = []byte(keys)
	}
	if signature, ok := annotations[release.SignatureAnnotation]; ok {
		if r.Signature, err = base64.StdEncoding.DecodeString(signature); err != nil {
			return Release{}, fmt.Errorf("the annotation %s is not base64: %w", release.SignatureAnnotation, err)
		}
	}
	return r, nil
}

func (o *oci) archive(ctx context.Context, target ocispec.Descriptor, name string) (Archive, error) {
	if err := target.Digest.Validate(); err != nil {
		return Archive{}, fmt.Errorf("the index has a malformed digest for %s: %w", name, err)
	}
	var manifest ocispec.Manifest
	if err := o.readManifest(ctx, target.Digest.String(), &manifest); err != nil {
		return Archive{}, err
	}
	layers := slices.DeleteFunc(manifest.Layers, func(layer ocispec.Descriptor) bool { return layer.MediaType != release.ArchiveType })
	if manifest.ArtifactType != release.TargetType || len(layers) != 1 || layers[0].Digest.Validate() != nil || layers[0].Digest.Algorithm() != "sha256" {
		return Archive{}, fmt.Errorf("the manifest of %s must have the artifact type %s, and one layer of type %s with a SHA-256 digest", name, release.TargetType, release.ArchiveType)
	}
	hashes, err := parseHashes(lockfile.ArchivePrefix+layers[0].Digest.Encoded(), target.Annotations[release.HashAnnotation])
	return Archive{Name: name, Hashes: hashes, Open: func(ctx context.Context) (io.ReadCloser, int64, error) {
		// Fetch would fail a blob of the wrong size by itself, with an error that does not say that
		// it has been changed.
		_, blob, err := o.repository.Blobs().FetchReference(ctx, layers[0].Digest.String())
		return blob, layers[0].Size, o.explain(err)
	}}, err
}

// readManifest checks a manifest against its digest, and decodes it.
func (o *oci) readManifest(ctx context.Context, reference string, into any) error {
	return o.explain(o.Client.Resume(ctx, func(ctx context.Context) error {
		descriptor, body, err := o.repository.FetchReference(ctx, reference)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }() // It is only read.
		if descriptor.Size > remote.MaxDocument {
			return fmt.Errorf("the manifest %s is larger than the limit of %d MiB", reference, remote.MaxDocument>>20)
		}
		data, err := content.ReadAll(body, descriptor)
		if err != nil {
			return fmt.Errorf("the manifest %s: %w", reference, err)
		}
		return decode("the manifest "+reference, data, into)
	}))
}

func (o *oci) explain(err error) error {
	var status int
	if response, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		status = response.StatusCode
	}
	switch {
	case status == http.StatusNotFound || errors.Is(err, errdef.ErrNotFound):
		return fmt.Errorf("%w in oci://%s: %w", ErrNotFound, o.path, err)
	case errors.Is(err, content.ErrMismatchedDigest):
		return fmt.Errorf("%w: %w", process.ErrChecksum, err)
	}
	if advice := o.Client.LoginAdvice(o.repository, err); advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return err
}
