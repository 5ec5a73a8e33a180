//go:build linux && (amd64 || arm64)

package confine

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/sandbox/family"
)

const (
	// fastestGrowth, in bytes a millisecond, sets the pause between two looks at a busy plugin's
	// memory from the room that is left.
	fastestGrowth      = 4 << 20
	minPause, maxPause = 5 * time.Millisecond, 50 * time.Millisecond
	// An idle sandbox is looked at less often, since each wake costs the host more than the look
	// does. usualGrowth, in bytes a millisecond, is what it is taken to need if it starts to grow.
	usualGrowth, maxIdlePause = 1 << 20, 8 * maxPause
	// busyTime is the CPU time between two looks from which a sandbox counts as busy.
	busyTime = time.Millisecond
	// recountEvery is the number of looks after which every process is sought afresh, in case one
	// has moved to a parent that has not run since.
	recountEvery = 100
)

// watchMemory kills a sandbox that holds more than its limit. It returns when the sandbox has ended or been killed.
// Unlike RLIMIT_DATA, it counts memory that is used and not merely reserved, and it knows why the plugin ended.
func (c *child) watchMemory() {
	census := census{plugin: c.pid, members: map[int]member{}}
	if c.policy.Subprocesses {
		census.init = c.initPID
	}
	beat := maxPause
	for room, suspected := c.policy.Memory, false; ; {
		ran := census.update()
		if ran > 0 || suspected || c.scratch.stale {
			room = c.room(census)
		}
		// A sum over processes that fork and exit meanwhile can be wrong, so it takes two in a row.
		if room < 0 && (suspected || !c.policy.Subprocesses) {
			c.outgrew.Store(true)
			c.Kill()
			return
		}
		suspected = room < 0
		// Idle sandboxes keep to one beat, so that the host wakes once for all of them.
		pause := time.Until(time.Now().Truncate(beat).Add(beat))
		beat = nextBeat(beat, room)
		if ran >= busyTime || suspected {
			pause = min(max(time.Duration(room/fastestGrowth)*time.Millisecond, minPause), maxPause)
			beat = maxPause
		}
		if wait.For(c.Process.Done(), pause) {
			return
		}
	}
}

// nextBeat doubles the time between two looks at an idle sandbox, as far as the room allows.
func nextBeat(beat time.Duration, room int64) time.Duration {
	beat = min(2*beat, maxIdlePause)
	for beat > maxPause && beat.Milliseconds()*usualGrowth > room {
		beat /= 2
	}
	return beat
}

// room returns the bytes that the sandbox may still take.
func (c *child) room(census census) int64 {
	var held memory
	for _, member := range census.members {
		held.add(member.memory)
	}
	pids := slices.Collect(maps.Keys(census.members))
	files := c.scratch.measure(pids, c.policy.Memory-held.private)
	if held.with(files) > c.policy.Memory && len(pids) > 1 {
		// The quick measure counts a page once for each process that shares it. The exact one walks the page tables.
		held = memory{}
		for _, pid := range pids {
			held.add(proportionalMemory(pid))
		}
	}
	return c.policy.Memory - held.with(files)
}

// memory leaves out the pages of files on a disk, which the kernel can drop.
type memory struct{ private, shared int64 }

func (m *memory) add(more memory) {
	m.private += more.private
	m.shared += more.shared
}

// with adds the size of files on a tmpfs. Those that are mapped are shared memory already.
func (m memory) with(files int64) int64 { return m.private + max(m.shared, files) }

// census knows a sandbox's processes. Only a process that runs can grow or fork, and its CPU clock
// is far cheaper to read than its files in /proc.
type census struct {
	// init is 0 if the plugin is the only process.
	plugin, init int
	members      map[int]member
	looks        int
}

type member struct {
	clock  time.Duration
	memory memory
}

// update returns the CPU time that the sandbox has used since the last update.
func (c *census) update() (ran time.Duration) {
	var found []int
	for pid := range c.members {
		ran += c.visit(pid, &found)
	}
	if ran == 0 && len(c.members) > 0 {
		return 0
	}
	c.looks++
	found = append(found, c.plugin)
	if c.init != 0 {
		found = append(found, family.Children(c.init)...)
	}
	if c.init != 0 && c.looks%recountEvery == 0 {
		for pid := range c.members {
			found = append(found, family.Children(pid)...)
		}
	}
	for i := 0; i < len(found); i++ {
		if _, known := c.members[found[i]]; !known {
			ran += c.visit(found[i], &found)
		}
	}
	return ran
}

// visit measures a process if it has run, and adds its children to found. It returns the time that
// the process has run, which is more than 0 if anything has changed.
func (c *census) visit(pid int, found *[]int) time.Duration {
	const schedulerClock = 2 // The id of a process's clock is made as clock_getcpuclockid does.
	var now unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|schedulerClock), &now) != nil {
		delete(c.members, pid)
		return 1
	}
	clock := time.Duration(now.Nano())
	before, known := c.members[pid]
	if known && before.clock == clock {
		return 0
	}
	c.members[pid] = member{clock, residentMemory(pid)}
	if c.init != 0 {
		*found = append(*found, family.Children(pid)...)
	}
	return max(clock-before.clock, 1)
}

// liveThread returns the directory and status of a thread that shows a process's memory,
// which the main thread no longer does once it has exited. A process that has ended has no status.
func liveThread(pid int) (thread string, status []byte) {
	dir := family.Dir(pid)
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

func residentMemory(pid int) memory {
	_, status := liveThread(pid)
	return memory{sumOfKibibytes(status, "\nRssAnon:", "\nVmSwap:"), sumOfKibibytes(status, "\nRssShmem:")}
}

// proportionalMemory divides each page among the processes that share it.
func proportionalMemory(pid int) memory {
	thread, status := liveThread(pid)
	parent := family.Dir(int(family.NumberAfter(status, "\nPPid:")))
	if sharesAddressSpace(thread, parent) {
		return memory{}
	}
	rollup, _ := os.ReadFile(thread + "/smaps_rollup") // A process can forbid this, and is then counted in full.
	if !bytes.Contains(rollup, []byte("\nPss_Anon:")) {
		return residentMemory(pid)
	}
	return memory{sumOfKibibytes(rollup, "\nPss_Anon:", "\nSwapPss:"), sumOfKibibytes(rollup, "\nPss_Shmem:")}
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
		total += family.NumberAfter(text, label) << 10
	}
	return total
}
