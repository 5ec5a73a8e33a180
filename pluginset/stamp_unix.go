//go:build unix

package pluginset

import "golang.org/x/sys/unix"

// changeTime returns 0 for a file that has gone.
func changeTime(path string) int64 {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0
	}
	return stat.Ctim.Nano()
}
