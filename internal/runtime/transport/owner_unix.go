//go:build unix

package transport

import (
	"os"
	"syscall"
)

// OwnerOf returns the id of the user that owns a file, on systems that have such ids.
func OwnerOf(path string) (uid int, known bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, false
	}
	return int(info.Sys().(*syscall.Stat_t).Uid), true
}
