package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/install/source"
	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/pkghash"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

// applySums returns the archives with their hashes from the sums. It leaves out those that the
// sums, if there are any, do not cover.
func (j *job) applySums(published source.Release, signed bool) (map[string]source.Archive, error) {
	sums, err := release.ParseSums(published.Sums)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrChecksum, err)
	}
	archives := map[string]source.Archive{}
	for platform, archive := range published.Archives {
		sum, listed := sums.Of(archive.Name)
		switch {
		case archive.Err != nil:
			j.leaveOut(platform, archive.Err)
			continue
		case listed:
			if archive.Hashes, err = archive.Hashes.Merge(lockfile.Hashes{Archive: lockfile.ArchivePrefix + sum}); err != nil {
				return nil, fmt.Errorf("%w: the list of checksums contradicts the rest of the source, and gives %.200q the hash %w",
					ErrChecksum, archive.Name, err)
			}
		case signed && platform == j.Platform:
			return nil, fmt.Errorf("%w: the signed list of checksums does not list %.200q", ErrSignature, archive.Name)
		case published.Sums != nil && platform == j.Platform:
			return nil, fmt.Errorf("%w: the list of checksums does not list %.200q; ask the publisher to add it",
				ErrChecksum, archive.Name)
		case published.Sums != nil:
			j.leaveOut(platform, errors.New("the list of checksums does not list it"))
			continue
		}
		// The sum of a bare program also gives the hash of its package.
		if sum, ok := strings.CutPrefix(archive.Hashes.Archive, lockfile.ArchivePrefix); ok && archive.Program != "" {
			archive.Hashes.Package = pkghash.Files{archive.Program: sum}.Hash()
		}
		archives[platform] = archive
	}
	if _, pinned := j.pinned(); !pinned && archives[j.Platform].Hashes == (lockfile.Hashes{}) {
		j.Logger.Warn("the source gives no checksum, so the archive is locked as it arrives",
			"plugin", j.next.Name, "version", j.next.Version)
	}
	return archives, nil
}

// leaveOut warns that another platform cannot be added to the lock, unless the lock has it already.
func (j *job) leaveOut(platform string, reason error) {
	if _, locked := j.next.Platforms[platform]; !locked && j.mode != restore {
		j.Logger.Warn("a platform is left out of the lock file",
			"plugin", j.next.Name, "platform", platform, "reason", j.client.Redact(reason).Error())
	}
}

// checkOtherPlatforms is for a version that gains a new signer, who would otherwise seem to
// vouch for all that teammates have locked before. A signature covers only archives, so each is
// read and compared with the files that are locked.
func (j *job) checkOtherPlatforms(ctx context.Context, area *stage.Area) error {
	if j.mode == restore || j.next.Signer == j.locked.Signer || j.next.Version != j.locked.Version {
		return nil
	}
	for _, platform := range j.locked.PlatformNames() {
		_, signed := j.archives[platform]
		if !signed {
			return fmt.Errorf("%w: the lock file has a build for %s, which the signed checksums do not list; "+
				"if nobody needs that platform, delete its line from the lock file", ErrSignature, platform)
		}
		if platform == j.Platform || j.locked.Platforms[platform].Package == "" {
			continue
		}
		if err := j.checkLockedFiles(ctx, area, platform); err != nil {
			return fmt.Errorf("the package for %s: %w", platform, err)
		}
	}
	return nil
}

// checkLockedFiles compares the files that are locked for a platform with those in its archive.
func (j *job) checkLockedFiles(ctx context.Context, area *stage.Area, platform string) error {
	downloads, err := area.Scratch()
	if err != nil {
		return err
	}
	download := filepath.Join(downloads, "package.zip")
	sum, err := j.save(ctx, platform, download, func(int64, int64) {})
	if err != nil {
		return err
	}
	published := j.archives[platform]
	if sum != published.Hashes.Archive {
		return fmt.Errorf("%w: %.200q is not what the source describes: it has %s", ErrChecksum, published.Name, sum)
	}
	zipPath, err := archive.AsZip(ctx, download, published.Program)
	if err != nil {
		return err
	}
	unpacked, asListed, err := pkghash.ZipBothWays(ctx, zipPath)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrArchive, err)
	}
	if locked := j.locked.Platforms[platform].Package; locked != unpacked && locked != asListed {
		return fmt.Errorf("%w: %.200q has changed since it was locked: it has %s, not %s; %s",
			ErrChecksum, published.Name, unpacked, locked, j.startAfresh())
	}
	return nil
}

// mergeHashes adds the source's hashes to those that are locked, none of which may have changed.
func (j *job) mergeHashes() error {
	for _, platform := range slices.Sorted(maps.Keys(j.archives)) {
		locked, claimed := j.next.Platforms[platform], j.archives[platform].Hashes
		if platform == j.Platform && j.mustDownload() {
			claimed.Package = "" // It is checked against the archive itself, which can have two hashes of this kind.
		}
		if platform != j.Platform && claimed == (lockfile.Hashes{}) {
			continue
		}
		if locked.Archive != "" && locked.Archive == claimed.Archive && (locked.Package != "" || platform == j.Platform) {
			continue
		}
		merged, err := locked.Merge(claimed)
		if err != nil {
			return fmt.Errorf("%w: the package for %s has changed since it was locked: the source gives it %w; %s", ErrChecksum, platform, err, j.startAfresh())
		}
		j.next.Platforms[platform] = merged
	}
	return nil
}

func (j *job) startAfresh() string {
	return fmt.Sprintf("if the publisher confirms the change, or goplugin lock has pinned an edited copy, "+
		"run goplugin remove %s and install it again", plaintext.ShellWord(j.next.Name))
}
