//go:build linux && (amd64 || arm64)

package confine

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
)

const (
	// maxCountedLevels bounds the descriptors that a count of the private directory holds.
	maxCountedLevels = 32
	// restFactor is how many times as long as a count the rest after it is.
	restFactor = 20
	blockSize  = 512
)

// scratch counts the memory that a plugin's temporary files take, if they are on a tmpfs.
type scratch struct {
	// dir is nil if there is nothing to count.
	dir    *os.File
	device uint64
	// before is what the host itself has put in the directory, and bytes is what has come since.
	before, bytes int64
	// used is what the whole file system held at the last count.
	used int64
	// stale means that a count is due, but not before next.
	stale bool
	next  time.Time
}

// newScratch must be called before the plugin runs.
func newScratch(p Policy, dir *os.File) *scratch {
	var system unix.Statfs_t
	var stat unix.Stat_t
	if p.Memory == 0 || unix.Fstatfs(int(dir.Fd()), &system) != nil || system.Type != unix.TMPFS_MAGIC ||
		unix.Fstat(int(dir.Fd()), &stat) != nil {
		return new(scratch)
	}
	return &scratch{dir: dir, device: stat.Dev, before: treeSize(int(dir.Fd()), ".", 1)}
}

// measure counts again only if the file system has changed, and holds enough to fill the room.
func (s *scratch) measure(pids []int, room int64) int64 {
	var system unix.Statfs_t
	if s.dir == nil || unix.Fstatfs(int(s.dir.Fd()), &system) != nil {
		return 0
	}
	used := int64(system.Blocks-system.Bfree) * system.Bsize
	start := time.Now()
	switch keepsCount := system.Blocks > 0; { // A tmpfs that has no limit reports no blocks.
	case keepsCount && used <= room:
		s.stale = false
		return used
	case keepsCount && used == s.used:
		s.stale = false
	case start.Before(s.next):
		s.stale = true
	default:
		s.bytes = treeSize(int(s.dir.Fd()), ".", 1) - s.before + s.deletedSize(pids)
		s.used, s.stale, s.next = used, false, start.Add(restFactor*time.Since(start))
	}
	return s.bytes
}

// treeSize passes over whatever it cannot read.
func treeSize(parent int, name string, level int) (total int64) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	dir := os.NewFile(uintptr(fd), name)
	defer discard(dir)
	for err == nil {
		var names []string
		names, err = dir.Readdirnames(namesAtOnce)
		for _, name := range names {
			var stat unix.Stat_t
			switch {
			case unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil:
			case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
				total += stat.Blocks * blockSize / max(int64(stat.Nlink), 1)
			case level < maxCountedLevels:
				total += treeSize(fd, name, level+1)
			}
		}
	}
	return total
}

// deletedSize counts the files that are open and have no name, as many temporary files are.
func (s *scratch) deletedSize(pids []int) (total int64) {
	counted := map[uint64]bool{}
	for _, pid := range pids {
		dir := family.Dir(pid) + "/fd/"
		open, _ := os.ReadDir(dir) // A process that has ended has no files.
		for _, entry := range open {
			var stat unix.Stat_t
			if unix.Stat(dir+entry.Name(), &stat) == nil && stat.Dev == s.device && stat.Nlink == 0 && !counted[stat.Ino] {
				counted[stat.Ino] = true
				total += stat.Blocks * blockSize
			}
		}
	}
	return total
}
