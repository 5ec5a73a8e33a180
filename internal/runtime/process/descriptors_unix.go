//go:build unix

package process

import (
	"os"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// mostDescriptors bounds both the search for descriptors and the list of those to close.
	mostDescriptors = 1 << 16
	// spareDescriptors is how many numbers a fork may need above its list of files, to rearrange them.
	spareDescriptors = 32
)

// withoutStrays extends a child's files, which begin at descriptor first, so that the child gets
// no others. Go opens files with close-on-exec, but a host's parent and its C libraries may not.
//
// A nil entry closes its descriptor in the child alone, so the host can still hand that descriptor
// to children of its own. Only a descriptor that is too high for the list is marked in the host.
func withoutStrays(files []*os.File, first int) []*os.File {
	limit := descriptorLimit()
	files = slices.Clone(files)
	for _, fd := range candidateDescriptors(limit) {
		if fd < first+len(files) {
			continue
		}
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		switch {
		case err != nil || flags&unix.FD_CLOEXEC != 0:
		case fd < limit-spareDescriptors:
			files = append(files, make([]*os.File, fd+1-first-len(files))...)
		default:
			unix.CloseOnExec(fd)
		}
	}
	return files
}

func descriptorLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return mostDescriptors
	}
	return int(min(limit.Cur, mostDescriptors))
}

// candidateDescriptors returns numbers that include each open descriptor's. Where the system does not
// list descriptors, those are all the numbers below limit.
func candidateDescriptors(limit int) []int {
	listing := map[string]string{"linux": "/proc/self/fd", "darwin": "/dev/fd"}[runtime.GOOS]
	names, err := readNames(listing)
	var numbers []int
	if err != nil {
		for fd := range limit {
			numbers = append(numbers, fd)
		}
		return numbers
	}
	for _, name := range names {
		fd, _ := strconv.Atoi(name) // Every name is a number.
		numbers = append(numbers, fd)
	}
	return numbers
}

func readNames(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer closeAll(file)
	return file.Readdirnames(0)
}
