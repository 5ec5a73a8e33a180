package publish

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/pkghash"
	"github.com/goplugin/goplugin/internal/release"
)

// packer makes the archives of one release in a temporary directory.
type packer struct {
	*Request
	scratch string
	// manifest goes into every archive, and may be nil.
	manifest *manifest.Manifest
	// Platforms may share their contents, which are gathered and packed only once.
	gathered map[contents][]member
	packed   map[contents]Archive
}

func (r *Request) pack(ctx context.Context, parts []part, m *manifest.Manifest, scratch string) (*bundle, error) {
	p := &packer{
		Request: r, scratch: scratch, manifest: m,
		gathered: map[contents][]member{}, packed: map[contents]Archive{},
	}
	protocols, err := p.try(ctx, parts)
	if err != nil {
		return nil, err
	}
	b, sums := &bundle{protocols: protocols}, release.Sums{}
	for _, part := range parts {
		a, err := p.archive(ctx, part)
		if err != nil {
			return nil, err
		}
		a.Platform, a.Name = part.platform, r.name().Archive(part.platform)
		b.archives = append(b.archives, a)
		sums[a.Name] = a.SHA256
	}
	b.sums = sums.Format()
	if r.Signer != nil {
		b.signature, b.key, err = r.Signer.sign(b.sums)
	}
	return b, err
}

func (p *packer) archive(ctx context.Context, part part) (Archive, error) {
	if a, done := p.packed[part.contents]; done {
		return a, nil
	}
	a := Archive{path: filepath.Join(p.scratch, part.platform+".zip")}
	members, err := p.members(ctx, part)
	if err != nil {
		return a, err
	}
	if a.Size, err = writeArchive(ctx, a.path, members); err != nil {
		return a, fmt.Errorf("pack %s: %w", p.Path, err)
	}
	if err := archive.Check(ctx, a.path); err != nil {
		return a, fmt.Errorf("nobody could install %s: %w", p.Path, err)
	}
	err = a.hash(ctx)
	p.packed[part.contents] = a
	return a, err
}

// members returns a part's files, with the manifest as it now stands in place of the author's.
func (p *packer) members(ctx context.Context, part part) (_ []member, err error) {
	if p.gathered[part.contents] == nil {
		if p.gathered[part.contents], err = part.contents.gather(ctx, p.scratch); err != nil {
			return nil, err
		}
	}
	members := slices.Clone(p.gathered[part.contents])
	if p.manifest == nil {
		return members, nil
	}
	members = slices.DeleteFunc(members, func(m member) bool { return m.name == manifest.FileName })
	own := member{name: manifest.FileName, path: filepath.Join(p.scratch, manifest.FileName), mode: ordinary}
	if err := os.WriteFile(own.path, p.manifest.Format(), 0o600); err != nil {
		return nil, err
	}
	if _, err := manifest.Read(p.scratch); err != nil {
		return nil, fmt.Errorf("nobody could install %s, once its manifest is indented: %w", p.Path, err)
	}
	return append(members, own), nil
}

func (a *Archive) hash(ctx context.Context) (err error) {
	if a.SHA256, err = pkghash.File(a.path); err == nil {
		a.Hash, err = pkghash.Zip(ctx, a.path)
	}
	return err
}
