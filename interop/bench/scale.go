package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// scale reports what live plugins cost their host, and the CPU time that both sides use while idle.
func (b *bench) scale(launch launcher, counts []int) {
	b.printf("\n| Live plugins | Host heap and stacks, each | Goroutines, each | Descriptors, each | Host CPU when idle | Plugins' CPU when idle |\n|---|---|---|---|---|---|\n")
	for _, count := range counts {
		before := hostUsage()
		hosts, pids := make([]*host, count), make([]int, count)
		for i := range hosts {
			hosts[i] = launch()
			pids[i] = hosts[i].pid
			echo(hosts[i], 64)()
		}
		after, idle := hostUsage(), 30*b.slice
		time.Sleep(idle / 3)                                         // Let the last plugin finish starting, so that only idle time is measured.
		pluginCPU, hostCPU := cpuTime(pids...), cpuTime(os.Getpid()) // Read the host's clock last: reading the plugins' clocks uses the host's CPU.
		time.Sleep(idle)
		hostCPU, pluginCPU = cpuTime(os.Getpid())-hostCPU, cpuTime(pids...)-pluginCPU
		each := func(i int) float64 { return (after[i] - before[i]) / float64(count) }
		b.printf("| %d | %.0f KiB | %.1f | %.1f | %.3f%% | %.3f%% |\n", count, each(0), each(1), each(2),
			100*hostCPU.Seconds()/idle.Seconds(), 100*pluginCPU.Seconds()/idle.Seconds())
		for _, h := range hosts {
			h.close()
		}
	}
}

// hostUsage returns KiB of live memory, goroutines and descriptors.
func hostUsage() [3]float64 {
	var stats runtime.MemStats
	runtime.GC()
	debug.FreeOSMemory()
	runtime.ReadMemStats(&stats)
	return [3]float64{float64(stats.HeapAlloc+stats.StackInuse) / 1024, float64(runtime.NumGoroutine()), float64(len(must(os.ReadDir("/proc/self/fd"))))}
}

// cpuTime reads each process's CPU clock, whose id is what clock_getcpuclockid returns on Linux.
func cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		var now unix.Timespec
		check(unix.ClockGettime(int32(^pid<<3|2), &now))
		total += time.Duration(now.Nano())
	}
	return total
}

func statusKiB(pid int, field string) float64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), field+":")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64))
}
