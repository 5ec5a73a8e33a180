// Package confine starts a process in a sandbox, and watches over it from the host.
package confine

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/sandbox/egress"
)

const (
	minMemory = 1 << 20
	// minCPU is the kernel's smallest quota, and maxCPU keeps a quota within an integer.
	minCPU, maxCPU = 0.01, 1 << 20
)

// Policy has the fields of sandbox.Policy, which documents them.
type Policy struct {
	Read, Write  []string
	Connect      []string
	Network      bool
	Subprocesses bool
	Memory       int64
	Cgroup       string
	CPU          float64
	Threads      int
	BestEffort   bool
}

// Absolute returns a copy that neither the caller's later writes nor a change of directory can alter.
func (p Policy) Absolute() Policy {
	p.Read, p.Write, p.Connect, p.Cgroup = slices.Clone(p.Read), slices.Clone(p.Write), slices.Clone(p.Connect), absolute(p.Cgroup)
	for _, paths := range [][]string{p.Read, p.Write} {
		for i, path := range paths {
			paths[i] = absolute(path)
		}
	}
	return p
}

// absolute cleans a path only if that keeps its meaning. Cleaning drops "link/..", where the kernel goes to the parent of the link's target.
func absolute(path string) string {
	clean, err := filepath.Abs(path)
	if err != nil || path == "" {
		return path // Validate reports it.
	}
	meant, meantErr := os.Stat(path)
	if found, err := os.Stat(clean); meantErr != nil || err == nil && os.SameFile(meant, found) {
		return clean
	}
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		return dir + string(filepath.Separator) + path
	}
	return path
}

// Validate reports everything that is wrong with a policy, on any system.
func (p Policy) Validate() error {
	var errs []error
	invalid := func(format string, args ...any) { errs = append(errs, fmt.Errorf("sandbox: "+format, args...)) }
	checkPaths := func(field string, paths ...string) {
		for _, path := range paths {
			if path == "" {
				invalid("%s has an empty path", field)
			} else if _, err := os.Stat(path); err != nil {
				invalid("%s needs a path that exists: %w", field, err)
			}
		}
	}
	checkPaths("Read", p.Read...)
	checkPaths("Write", p.Write...)
	if p.Cgroup != "" {
		checkPaths("Cgroup", p.Cgroup)
	}
	if _, err := p.grants(); err != nil {
		errs = append(errs, err)
	}
	if p.Memory != 0 && p.Memory < minMemory {
		invalid("Memory is %d bytes; want at least 1 MiB, or 0 for no limit", p.Memory)
	}
	if p.CPU != 0 && (p.CPU < minCPU || p.CPU > maxCPU || math.IsNaN(p.CPU)) {
		invalid("CPU is %v; want a number of cores from %v, or 0 for no limit", p.CPU, minCPU)
	}
	if p.Threads < 0 {
		invalid("Threads is %d; want a positive number, or 0 for no limit", p.Threads)
	}
	return errors.Join(errs...)
}

func (p Policy) grants() (all egress.Grants, err error) {
	for _, text := range p.Connect {
		grants, parseErr := egress.Parse(text)
		if parseErr != nil {
			err = errors.Join(err, fmt.Errorf("sandbox: Connect %q: %w", text, parseErr))
		}
		all = append(all, grants...)
	}
	return all, err
}

// The guarantees, by the names that errors and the manual give them.
const (
	guaranteeFiles        = "files"
	guaranteeNetwork      = "network"
	guaranteeSockets      = "Unix sockets"
	guaranteeReadOnly     = "Read within Write"
	guaranteeProcesses    = "other processes"
	guaranteeSubprocesses = "subprocesses"
	guaranteeMemory       = "memory"
	guaranteeHardMemory   = "hard memory limit"
	guaranteeCPU          = "CPU limit"
	guaranteeThreads      = "thread limit"
)

// gap is something that the system lacks, with the guarantees that are lost for it.
type gap struct {
	guarantees []string
	cause      string
}

// gaps is the error of a system that cannot enforce a policy.
type gaps []gap

// add records a cause, unless the policy asks for none of the guarantees.
func (g *gaps) add(p Policy, cause string, guarantees ...string) {
	waived := map[string]bool{
		guaranteeNetwork: p.Network, guaranteeSubprocesses: p.Subprocesses, guaranteeMemory: p.Memory == 0,
		guaranteeHardMemory: p.Memory == 0 || p.Cgroup == "", guaranteeCPU: p.CPU == 0, guaranteeThreads: p.Threads == 0,
	}
	guarantees = slices.DeleteFunc(guarantees, func(name string) bool { return waived[name] })
	if len(guarantees) > 0 {
		*g = append(*g, gap{guarantees, cause})
	}
}

// addAll records a cause that leaves no sandbox at all.
func (g *gaps) addAll(p Policy, cause string) {
	g.add(p, cause, guaranteeFiles, guaranteeNetwork, guaranteeProcesses, guaranteeSubprocesses, guaranteeMemory, guaranteeCPU, guaranteeThreads)
}

func (g gaps) Error() string {
	var parts []string
	for _, gap := range g {
		parts = append(parts, fmt.Sprintf("%s (%s)", strings.Join(gap.guarantees, ", "), gap.cause))
	}
	return "sandbox: this system cannot enforce: " + strings.Join(parts, "; ") + "; set BestEffort to run the plugin without that"
}

func (gaps) Unwrap() error { return errors.ErrUnsupported }

func (g gaps) err() error {
	if len(g) == 0 {
		return nil
	}
	return g
}

// warn logs the gaps that BestEffort has accepted.
func (g gaps) warn(warn func(string, ...any)) {
	for _, gap := range g {
		warn("the sandbox runs without a guarantee", "guarantee", strings.Join(gap.guarantees, ", "), "cause", gap.cause)
	}
}
