//go:build unix && (!linux || goplugin_portable)

package blackbox_test

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"sync"
)

// This file stands in for harness_linux_test.go, which explains the names.
const (
	outputFollowsAttach = false
	measuresUsage       = false
)

// oneListing keeps one ps from taking another for a child that was left behind.
var oneListing sync.Mutex

func (r *rig) processes() (all []listed) {
	oneListing.Lock()
	defer oneListing.Unlock()
	ps := exec.Command("ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "command=")
	output, err := ps.Output()
	r.ok(err)
	listsItself := false
	for line := range strings.Lines(string(output)) {
		process := listed{text: line}
		_, err := fmt.Sscan(line, &process.pid, &process.parent)
		if process.pid == ps.Process.Pid {
			listsItself = true
		} else if err == nil {
			all = append(all, process)
		}
	}
	r.check(listsItself, "ps did not list itself, so it may have missed others")
	return all
}

// peakMemoryKiB settles for the present size, since ps knows no peak.
func (r *rig) peakMemoryKiB(pid int) int {
	output, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	r.ok(err)
	kibibytes, err := strconv.Atoi(strings.TrimSpace(string(output)))
	r.ok(err)
	return kibibytes
}
