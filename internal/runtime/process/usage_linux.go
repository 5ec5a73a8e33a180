//go:build !goplugin_portable

package process

import (
	"bytes"
	"os"
	"strconv"
	"time"
)

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// Measure returns the usage of a running process.
func Measure(pid int) Usage {
	// These count from the field that follows the process's name.
	const userTime, systemTime, residentPages = 11, 12, 21
	stat, err := os.ReadFile(procPath(pid, "stat"))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(fields) <= residentPages || !hasOwnProc() {
		return Usage{}
	}
	field := func(index int) int64 {
		n, _ := strconv.ParseInt(string(fields[index]), 10, 64) // The kernel writes numbers there.
		return n
	}
	return Usage{Memory: field(residentPages) * int64(os.Getpagesize()), CPUTime: time.Duration(field(userTime)+field(systemTime)) * clockTick}
}

// hasOwnProc is false if there is no /proc, or if its ids are those of another PID namespace.
func hasOwnProc() bool {
	self, err := os.Readlink("/proc/self")
	return err == nil && self == strconv.Itoa(os.Getpid())
}
