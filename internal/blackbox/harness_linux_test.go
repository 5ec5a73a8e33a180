//go:build !goplugin_portable

package blackbox_test

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

const (
	// outputFollowsAttach says that a host which attaches gets the plugin's output.
	outputFollowsAttach = true
	// measuresUsage says that a plugin's statistics have its memory and its CPU time.
	measuresUsage = true
)

func (r *rig) processes() (all []listed) {
	entries, err := os.ReadDir("/proc")
	r.ok(err)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // The process may have ended.
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		process := listed{pid: pid, text: string(stat) + string(environ)}
		var state string
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &process.parent); err == nil {
			all = append(all, process)
		}
	}
	return all
}

func (r *rig) peakMemoryKiB(pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	r.ok(err)
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	kibibytes, err := strconv.Atoi(strings.Fields(after)[0])
	r.ok(err)
	return kibibytes
}
