//go:build linux && (amd64 || arm64)

package confine

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/wait"
)

const (
	// fastestGrowth, in bytes a millisecond, sets the pause between two looks at a plugin's memory from the room that is left.
	fastestGrowth      = 4 << 20
	minPause, maxPause = 5, 100
)

// watchMemory kills a sandbox that holds more than its limit. It returns when the sandbox has ended or been killed.
// Unlike RLIMIT_DATA, it counts memory that is used and not merely reserved, and it knows why the plugin ended.
func (c *child) watchMemory() {
	for {
		room := c.policy.Memory - c.memory()
		if room < 0 {
			c.outgrew.Store(true)
			c.Kill()
			return
		}
		if wait.For(c.Process.Done(), time.Duration(min(max(room/fastestGrowth, minPause), maxPause))*time.Millisecond) {
			return
		}
	}
}

// memory returns the bytes that the sandbox's processes hold, other than the pages of files, which the kernel can drop.
func (c *child) memory() (total int64) {
	if !c.policy.Subprocesses {
		return memoryOf("/proc/" + strconv.Itoa(c.pid))
	}
	proc := "/proc"
	if c.proc != nil {
		proc = "/proc/self/fd/" + strconv.Itoa(int(c.proc.Fd()))
	}
	entries, _ := os.ReadDir(proc) // Whatever was read will do.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && c.owns(pid) {
			total += memoryOf(filepath.Join(proc, entry.Name()))
		}
	}
	return total
}

// owns reports whether a process of the /proc that is being read is the plugin or its descendant.
func (c *child) owns(pid int) bool {
	if c.proc != nil {
		return pid != 1
	}
	const group = 2
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err == nil && number(statFields(stat), group) == int64(c.pid)
}

func memoryOf(dir string) (total int64) {
	status, _ := os.ReadFile(dir + "/status") // A process that has ended holds nothing.
	for _, field := range []string{"\nRssAnon:", "\nRssShmem:", "\nVmSwap:"} {
		total += numberAfter(status, field) << 10
	}
	return total
}

// numberAfter returns the number that follows a label on its line, or 0.
func numberAfter(text []byte, label string) int64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return number(bytes.Fields(line), 0)
}
