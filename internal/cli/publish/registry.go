package publish

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/errdef"
	orasremote "oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/goplugin/goplugin/internal/install/remote"
	"github.com/goplugin/goplugin/internal/release"
)

// registry is one plugin's repository in an OCI registry, in OpenTofu's layout.
type registry struct {
	request    *Request
	client     *remote.Client
	repository *orasremote.Repository
	tag        string
}

func newRegistry(ctx context.Context, r *Request, client *remote.Client) (*registry, error) {
	name, err := release.Repository(r.To, r.Address)
	if err != nil {
		return nil, invalid("--to: %v", err)
	}
	repository, err := client.Repository(ctx, name)
	if err != nil {
		return nil, client.Redact(err)
	}
	return &registry{r, client, repository, release.Tag(r.Version)}, nil
}

func (g *registry) String() string { return "oci://" + g.repository.Reference.String() + ":" + g.tag }

// explain adds the fix to a refusal, and removes any secret.
func (g *registry) explain(err error) error {
	if advice := g.client.LoginAdvice(g.repository, err); advice != "" {
		err = fmt.Errorf("%w; %s as someone who may push there", err, advice)
	}
	return g.client.Redact(fmt.Errorf("publish to %s: %w", g, err))
}

// toPush asks for the right to push even with a read. Quay makes a repository when it grants that
// right, and until then refuses to say what the repository has.
func (g *registry) toPush(ctx context.Context) context.Context {
	return auth.AppendRepositoryScope(ctx, g.repository.Reference, auth.ActionPull, auth.ActionPush)
}

func (g *registry) checkFree(ctx context.Context) error {
	switch _, err := g.repository.Resolve(g.toPush(ctx), g.tag); {
	case err == nil:
		return g.request.released(g)
	case !errors.Is(err, errdef.ErrNotFound):
		return g.explain(err)
	}
	return nil
}

// store pushes everything by its digest, where no installer looks, and then releases all of it with
// the one request that sets the tag.
func (g *registry) store(ctx context.Context, b *bundle) error {
	ctx = g.toPush(ctx)
	index, err := g.pushTargets(ctx, b)
	if err != nil {
		return g.explain(err)
	}
	descriptor, encoded, err := encode(oci.MediaTypeImageIndex, index)
	if err != nil {
		return err
	}
	// The protocol cannot set a tag only if it is free. The best that a client can do is to look
	// just before, and just after.
	if err := g.checkFree(ctx); err != nil {
		return err
	}
	if err := g.repository.PushReference(ctx, descriptor, bytes.NewReader(encoded), g.tag); err != nil {
		return g.explain(err)
	}
	tagged, err := g.repository.Resolve(ctx, g.tag)
	if err != nil {
		return g.explain(fmt.Errorf("the tag was set, but cannot be read back: %w", err))
	}
	if tagged.Digest != descriptor.Digest {
		return fmt.Errorf("another publisher released %s at the same moment, and the registry has kept theirs; publish a new version", g)
	}
	return nil
}

// pushTargets pushes each platform's archive and manifest, and returns the index that lists them.
func (g *registry) pushTargets(ctx context.Context, b *bundle) (*oci.Index, error) {
	index := &oci.Index{
		Versioned:    specs.Versioned{SchemaVersion: 2},
		MediaType:    oci.MediaTypeImageIndex,
		ArtifactType: release.IndexType,
		Annotations:  map[string]string{release.SumsAnnotation: string(b.sums)},
	}
	if b.protocols != nil {
		list, _ := json.Marshal(b.protocols) // A list of numbers cannot fail.
		index.Annotations[release.ProtocolsAnnotation] = string(list)
	}
	if b.signature != nil {
		index.Annotations[release.SignatureAnnotation] = base64.StdEncoding.EncodeToString(b.signature)
		index.Annotations[release.KeyAnnotation] = string(b.key)
	}
	if err := g.push(ctx, oci.DescriptorEmptyJSON, bytes.NewReader(oci.DescriptorEmptyJSON.Data)); err != nil {
		return nil, err
	}
	for _, a := range b.archives {
		g.request.Progress("pushing " + a.Platform)
		target, err := g.pushTarget(ctx, a)
		if err != nil {
			return nil, err
		}
		index.Manifests = append(index.Manifests, target)
	}
	return index, nil
}

func (g *registry) pushTarget(ctx context.Context, a Archive) (oci.Descriptor, error) {
	layer := oci.Descriptor{
		MediaType:   release.ArchiveType,
		Digest:      digest.NewDigestFromEncoded(digest.SHA256, a.SHA256),
		Size:        a.Size,
		Annotations: map[string]string{oci.AnnotationTitle: a.Name},
	}
	zip, err := os.Open(a.path)
	if err != nil {
		return oci.Descriptor{}, err
	}
	defer zip.Close() //nolint:errcheck // The file is only read.
	if err := g.push(ctx, layer, zip); err != nil {
		return oci.Descriptor{}, err
	}
	target, encoded, err := encode(oci.MediaTypeImageManifest, &oci.Manifest{
		Versioned:    specs.Versioned{SchemaVersion: 2},
		MediaType:    oci.MediaTypeImageManifest,
		ArtifactType: release.TargetType,
		Config:       oci.DescriptorEmptyJSON,
		Layers:       []oci.Descriptor{layer},
	})
	if err != nil {
		return oci.Descriptor{}, err
	}
	goos, goarch, _ := strings.Cut(a.Platform, "_")
	target.ArtifactType = release.TargetType
	target.Platform = &oci.Platform{OS: goos, Architecture: goarch}
	target.Annotations = map[string]string{release.HashAnnotation: a.Hash}
	return target, g.push(ctx, target, bytes.NewReader(encoded))
}

// push skips what the registry has already, as it does after a publisher was killed.
func (g *registry) push(ctx context.Context, descriptor oci.Descriptor, body io.Reader) error {
	if exists, err := g.repository.Exists(ctx, descriptor); err != nil || exists {
		return err
	}
	return g.repository.Push(ctx, descriptor, body)
}

func encode[T *oci.Index | *oci.Manifest](mediaType string, document T) (oci.Descriptor, []byte, error) {
	encoded, err := json.Marshal(document)
	return content.NewDescriptorFromBytes(mediaType, encoded), encoded, err
}
