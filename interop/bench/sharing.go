package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"time"

	"github.com/goplugin/goplugin"
)

// withBusyCores runs measure beside a process for each core that does nothing but spin.
func (b *bench) withBusyCores(measure func()) {
	for range runtime.NumCPU() {
		hog := exec.Command(b.path("hog"))
		stdin := must(hog.StdinPipe())
		check(hog.Start())
		defer func() { check(errors.Join(stdin.Close(), hog.Wait())) }()
	}
	measure()
}

// calls is all that was measured of one host. Rare slow calls count in full, which a median of samples would hide.
type calls struct {
	times []time.Duration
	cpu   time.Duration
}

func (c *calls) mean() float64 {
	var total time.Duration
	for _, t := range c.times {
		total += t
	}
	return c.each(total)
}

func (c *calls) each(total time.Duration) float64 {
	return float64(total) / float64(time.Microsecond) / float64(len(c.times))
}

func (c *calls) cpuEach() float64 { return c.each(c.cpu) }

func (c *calls) percentile99() float64 {
	return float64(slices.Sorted(slices.Values(c.times))[len(c.times)*99/100]) / float64(time.Microsecond)
}

// timeCalls makes small calls on each host in turn, with a pause after each call.
func (b *bench) timeCalls(launchers []launcher, pause time.Duration) []*calls {
	var samplers []sampler
	var all []*calls
	for _, launch := range launchers {
		h, measured := launch(), new(calls)
		call := echo(h, 64)
		b.repeat(1, call) // This opens the lane.
		samplers = append(samplers, sampler{done: h.close, sample: func() float64 {
			cpu := cpuTime(os.Getpid(), h.pid)
			defer func() { measured.cpu += cpuTime(os.Getpid(), h.pid) - cpu }()
			return b.repeat(1, func() {
				start := time.Now()
				call()
				measured.times = append(measured.times, time.Since(start))
				time.Sleep(pause)
			})
		}})
		all = append(all, measured)
	}
	b.samples(samplers)
	return all
}

// sharing prints the table that shows where shared memory could have done harm.
func (b *bench) sharing(ctx context.Context) {
	pair := func(opts ...goplugin.LaunchOption) []launcher {
		return []launcher{
			func() *host { return ourHost(ctx, b.path("ours"), opts...) },
			func() *host { return ourHost(ctx, b.path("ours"), append(opts, goplugin.WithoutSharedMemory())...) },
		}
	}
	row := func(name string, measured []*calls, figure func(*calls) float64) {
		on, off := figure(measured[0]), figure(measured[1])
		b.printf("| %s | %.1f µs | %.1f µs | **%.2f** |\n", name, on, off, on/off)
	}
	b.printf("\n| Unary, 64 B, one caller | Shared memory | Without | Ratio |\n|---|---|---|---|\n")
	quiet := b.timeCalls(pair(), 0)
	row("A quiet machine: mean", quiet, (*calls).mean)
	row("A quiet machine: CPU of both sides", quiet, (*calls).cpuEach)
	b.withBusyCores(func() {
		busy := b.timeCalls(pair(), 0)
		row("Every core busy: mean", busy, (*calls).mean)
		row("Every core busy: 99th percentile", busy, (*calls).percentile99)
	})
	sparse := b.timeCalls(pair(), time.Millisecond)
	row("One call a millisecond: mean", sparse, (*calls).mean)
	row("One call a millisecond: CPU of both sides", sparse, (*calls).cpuEach)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	row("GOMAXPROCS=1 on both sides: mean", b.timeCalls(pair(goplugin.WithEnv("GOMAXPROCS=1")), 0), (*calls).mean)
}
