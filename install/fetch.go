package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/install/archive"
	"github.com/goplugin/goplugin/internal/install/source"
	"github.com/goplugin/goplugin/internal/install/stage"
	"github.com/goplugin/goplugin/internal/lockfile"
)

// mustDownload reports whether the installed files have yet to be tied to what the source
// publishes.
func (j *job) mustDownload() bool {
	newSigner := j.next.Signer != j.locked.Signer // A signature covers the archive, and not the files.
	return j.archives != nil && (j.files == "" || newSigner)
}

// fetch downloads, verifies and unpacks the package, out of sight.
func (j *job) fetch(ctx context.Context, area *stage.Area) (err error) {
	if err := j.checkOtherPlatforms(ctx, area); err != nil {
		return err
	}
	j.hashOtherPlatforms(ctx)
	if !j.mustDownload() {
		return nil
	}
	event := Event{Address: j.next.Name, Version: j.next.Version, Stage: Downloading, Total: -1}
	defer func() {
		event.Stage = Verified
		if err != nil {
			event.Stage = Failed
		}
		j.report(event)
	}()
	if j.tree, err = area.Scratch(); err != nil {
		return err
	}
	downloads, err := area.Scratch()
	if err != nil {
		return err
	}
	zipPath := filepath.Join(downloads, "package.zip")
	sum, err := j.save(ctx, j.Platform, zipPath, func(done, total int64) {
		event.Done, event.Total = done, total
		j.report(event)
	})
	if err != nil {
		return err
	}
	event.Stage, event.Total = Verifying, event.Done
	j.report(event)
	return j.unpack(ctx, zipPath, sum)
}

// hashOtherPlatforms locks the platforms for which the source gives no hash, if their archives are
// on this machine. Downloading them all would make every install many times as slow.
func (j *job) hashOtherPlatforms(ctx context.Context) {
	var missing []string
	for _, platform := range slices.Sorted(maps.Keys(j.archives)) {
		hashes, other := j.next.Platforms[platform], j.archives[platform]
		switch {
		case platform == j.Platform || hashes.CoverPackage():
		case !other.IsLocal:
			missing = append(missing, platform)
		default:
			sum, err := download(ctx, other, io.Discard, func(int64, int64) {})
			if err != nil {
				j.leaveOut(platform, err)
				continue
			}
			hashes.Archive = sum
			j.next.Platforms[platform] = hashes
		}
	}
	if len(missing) > 0 {
		j.Logger.Warn("the lock file is incomplete, because the source gives no hashes for other platforms; "+
			"to add one, install the plugin by its address there, or with --platform",
			"plugin", j.next.Name, "platforms", strings.Join(missing, ", "))
	}
}

// save writes a platform's archive to a file, and returns its "zh:" hash.
func (j *job) save(
	ctx context.Context, platform, path string, progress func(done, total int64),
) (sum string, err error) {
	err = j.client.Resume(ctx, func(ctx context.Context) error {
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		sum, err = download(ctx, j.archives[platform], file, progress)
		return errors.Join(err, file.Close())
	})
	return sum, err
}

func download(
	ctx context.Context, from source.Archive, to io.Writer, progress func(done, total int64),
) (sum string, _ error) {
	content, size, err := from.Open(ctx)
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }() // It is only read.
	hash, counter := sha256.New(), &counter{ctx: ctx, total: size, progress: progress}
	if err := counter.add(0); err != nil {
		return "", err
	}
	size, err = io.Copy(io.MultiWriter(counter, hash, to), content)
	switch {
	case err != nil:
		return "", err
	case size == 0:
		return "", fmt.Errorf("%w: %.200q is empty", ErrArchive, from.Name)
	case from.Size != 0 && size != from.Size:
		return "", fmt.Errorf("%w: %.200q has %d bytes, but the source lists %d; a proxy or a login page may have answered",
			ErrChecksum, from.Name, size, from.Size)
	}
	return fmt.Sprintf("%s%x", lockfile.ArchivePrefix, hash.Sum(nil)), nil
}

// counter reports a download's progress, and ends one that is too large or is no longer wanted.
type counter struct {
	ctx         context.Context
	done, total int64
	progress    func(done, total int64)
}

func (c *counter) Write(p []byte) (int, error) { return len(p), c.add(len(p)) }

func (c *counter) add(bytes int) error {
	c.done += int64(bytes)
	if max(c.done, c.total) > archive.MaxBytes {
		return fmt.Errorf("%w: it is larger than the limit of %d GiB", ErrArchive, archive.MaxBytes>>30)
	}
	c.progress(c.done, c.total)
	return c.ctx.Err()
}
