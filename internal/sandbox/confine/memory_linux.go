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
	for suspected := false; ; {
		room := c.policy.Memory - c.memory(residentMemory)
		if room < 0 {
			// The quick measure counts a page once for each process that shares it. The exact one walks the page tables.
			room = c.policy.Memory - c.memory(proportionalMemory)
		}
		// A sum over processes that fork and exit meanwhile can be wrong, so it takes two in a row.
		if room < 0 && (suspected || !c.policy.Subprocesses) {
			c.outgrew.Store(true)
			c.Kill()
			return
		}
		suspected = room < 0
		if wait.For(c.Process.Done(), time.Duration(min(max(room/fastestGrowth, minPause), maxPause))*time.Millisecond) {
			return
		}
	}
}

// memory returns the bytes that the sandbox's processes hold, other than the pages of files, which the kernel can drop.
func (c *child) memory(measure func(dir string) int64) (total int64) {
	if !c.policy.Subprocesses {
		return residentMemory("/proc/" + strconv.Itoa(c.pid)) // One process shares with no other.
	}
	proc := "/proc"
	if c.proc != nil {
		proc = "/proc/self/fd/" + strconv.Itoa(int(c.proc.Fd()))
	}
	entries, _ := os.ReadDir(proc) // Whatever was read will do.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && c.owns(pid) {
			total += measure(filepath.Join(proc, entry.Name()))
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

// liveThread returns the directory and status of a thread that shows a process's memory,
// which the main thread no longer does once it has exited. A process that has ended has no status.
func liveThread(dir string) (thread string, status []byte) {
	live := func(thread string) bool {
		status, _ = os.ReadFile(thread + "/status") // A thread that has ended shows nothing.
		return bytes.Contains(status, []byte("\nRssAnon:"))
	}
	if live(dir) {
		return dir, status
	}
	threads, _ := os.ReadDir(dir + "/task") // Whatever was read will do.
	for _, entry := range threads {
		thread = filepath.Join(dir, "task", entry.Name())
		if live(thread) {
			return thread, status
		}
	}
	return dir, nil
}

func residentMemory(dir string) int64 {
	_, status := liveThread(dir)
	return sumOfKibibytes(status, "\nRssAnon:", "\nRssShmem:", "\nVmSwap:")
}

// proportionalMemory divides each page among the processes that share it.
func proportionalMemory(dir string) int64 {
	thread, status := liveThread(dir)
	parent := filepath.Join(filepath.Dir(dir), strconv.FormatInt(numberAfter(status, "\nPPid:"), 10))
	if sharesAddressSpace(thread, parent) {
		return 0
	}
	rollup, _ := os.ReadFile(thread + "/smaps_rollup") // A process can forbid this, and is then counted in full.
	if !bytes.Contains(rollup, []byte("\nPss_Anon:")) {
		return residentMemory(dir)
	}
	return sumOfKibibytes(rollup, "\nPss_Anon:", "\nPss_Shmem:", "\nSwapPss:")
}

// sharesAddressSpace recognises a child of vfork before its exec, for which the kernel repeats all of the
// parent's figures. A child of fork differs from the start, because it maps files' pages only as it uses them.
func sharesAddressSpace(child, parent string) bool {
	figures := func(dir string) string {
		statm, _ := os.ReadFile(dir + "/statm") // A process that has ended has no figures.
		return string(statm)
	}
	before, own, after := figures(parent), figures(child), figures(parent)
	return own != "" && (own == before || own == after)
}

func sumOfKibibytes(text []byte, labels ...string) (total int64) {
	for _, label := range labels {
		total += numberAfter(text, label) << 10
	}
	return total
}

// numberAfter returns the number that follows a label on its line, or 0.
func numberAfter(text []byte, label string) int64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return number(bytes.Fields(line), 0)
}
