//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
)

// cpuPeriod is the time, in microseconds, over which the kernel measures a CPU quota.
const cpuPeriod = 100_000

var cgroupLimits = []struct {
	controller, guarantee string
	// settings returns the files to write, and is empty if the policy has no such limit.
	settings func(Policy) map[string]string
}{
	{"memory", guaranteeHardMemory, func(p Policy) map[string]string {
		return settingsIf(p.Memory > 0, map[string]string{"memory.max": strconv.FormatInt(p.Memory, 10), "memory.swap.max": "0", "memory.oom.group": "1"})
	}},
	{"cpu", guaranteeCPU, func(p Policy) map[string]string {
		return settingsIf(p.CPU > 0, map[string]string{"cpu.max": fmt.Sprintf("%.0f %d", p.CPU*cpuPeriod, cpuPeriod)})
	}},
	{"pids", guaranteeThreads, func(p Policy) map[string]string {
		return settingsIf(p.Threads > 0, map[string]string{"pids.max": strconv.Itoa(p.Threads)})
	}},
}

func settingsIf(wanted bool, settings map[string]string) map[string]string {
	if !wanted {
		return nil
	}
	return settings
}

// checkController says why the groups below parent could not use a controller.
func checkController(parent, controller string) error {
	if parent == "" {
		return errors.New("it needs a delegated cgroup in the policy's Cgroup")
	}
	available, err := os.ReadFile(filepath.Join(parent, "cgroup.controllers"))
	switch {
	case err != nil:
		return fmt.Errorf("%s is not a cgroup v2 directory", parent)
	case !slices.Contains(strings.Fields(string(available)), controller):
		return fmt.Errorf("the cgroup %s has no %s controller", parent, controller)
	case unix.Access(parent, unix.W_OK) != nil:
		return fmt.Errorf("the cgroup %s is not delegated to this user", parent)
	}
	// Only the root, which has no type, may both hold processes and hand controllers down.
	if _, err := os.Stat(filepath.Join(parent, "cgroup.type")); err == nil {
		if members, _ := os.ReadFile(filepath.Join(parent, "cgroup.procs")); len(members) > 0 {
			return fmt.Errorf("the cgroup %s has processes of its own, which must move to a group below it", parent)
		}
	}
	membership, _ := os.ReadFile("/proc/self/cgroup") // Without it, only the launch can tell.
	return checkMove(parent, string(membership))
}

// checkMove says why a process could not move from the host's group to one below parent. The kernel
// requires the right to write cgroup.procs in the nearest group that holds both. membership is /proc/self/cgroup.
func checkMove(parent, membership string) error {
	_, own, found := strings.Cut("\n"+membership, "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	common, err := filepath.EvalSymlinks(parent)
	if err != nil {
		return err
	}
	isGroup := func(dir string) bool { return unix.Access(filepath.Join(dir, "cgroup.controllers"), unix.F_OK) == nil }
	top := common
	for top != "/" && isGroup(filepath.Dir(top)) {
		top = filepath.Dir(top)
	}
	own = filepath.Join(top, own)
	if !found || !isGroup(own) {
		return nil // The mount shows only a part of the tree, so only the launch can tell.
	}
	for !within(own, common) {
		common = filepath.Dir(common)
	}
	if unix.Access(filepath.Join(common, "cgroup.procs"), unix.W_OK) != nil {
		return fmt.Errorf("the host runs in the cgroup %s and may not move a process from there; run it in a group below %s", own, parent)
	}
	return nil
}

// cgroup is the directory of one sandbox's group. It is empty if the sandbox has none.
type cgroup string

// newCgroup passes over a controller that is not available, which has been reported as a gap.
func newCgroup(p Policy) (group cgroup, err error) {
	defer func() {
		if err != nil {
			group.remove()
			err = fmt.Errorf("sandbox: set the limits in the cgroup %s: %w", p.Cgroup, err)
		}
	}()
	for _, limit := range cgroupLimits {
		settings := limit.settings(p)
		if len(settings) == 0 || checkController(p.Cgroup, limit.controller) != nil {
			continue
		}
		if err := cgroup(p.Cgroup).set("cgroup.subtree_control", "+"+limit.controller); err != nil {
			return group, err
		}
		if group == "" {
			dir, err := os.MkdirTemp(p.Cgroup, "goplugin")
			if err != nil {
				return group, err
			}
			group = cgroup(dir)
		}
		for file, value := range settings {
			// A kernel that has no swap has no file for its limit.
			if err := group.set(file, value); err != nil && (file != "memory.swap.max" || !errors.Is(err, fs.ErrNotExist)) {
				return group, err
			}
		}
	}
	return group, nil
}

func (g cgroup) set(name, value string) error {
	file, err := os.OpenFile(filepath.Join(string(g), name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// get returns nothing if there is no group, or no such file.
func (g cgroup) get(name string) []byte {
	if g == "" {
		return nil
	}
	content, _ := os.ReadFile(filepath.Join(string(g), name))
	return content
}

func (g cgroup) limitsMemory() bool { return family.NumberAfter(g.get("memory.max"), "") > 0 }

// ranOutOfMemory is false for a kill that was due to the machine's shortage, and not to the group's limit.
func (g cgroup) ranOutOfMemory() bool {
	events := g.get("memory.events")
	return family.NumberAfter(events, "\noom ") > 0 && family.NumberAfter(events, "\noom_kill ") > 0
}

func (g cgroup) remove() {
	if g != "" {
		retryWhileBusy(func() error { return unix.Rmdir(string(g)) })
	}
}

// retryWhileBusy outlasts the processes of a canceled start, which are killed only after the start has returned.
// It gives up on a process that the kernel cannot kill.
func retryWhileBusy(remove func() error) {
	for deadline := time.Now().Add(initWait); errors.Is(remove(), unix.EBUSY) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
