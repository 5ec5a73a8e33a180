//go:build !windows

package convert

import "syscall"

// fileStat is what the Sys of package os points to.
type fileStat = syscall.Stat_t
