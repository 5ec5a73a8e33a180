// Bench measures goplugin beside hashicorp/go-plugin on Linux, and its other languages beside
// hand-written plugins. It prints the tables of docs/performance.md. Run it with make bench, on an idle machine.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"time"
)

type bench struct {
	out io.Writer
	// dir holds the built plugins.
	dir    string
	rounds int
	slice  time.Duration
	only   *regexp.Regexp
	// others are the languages other than Go.
	others []language
}

func main() {
	b := &bench{out: os.Stdout, others: otherLanguages}
	flag.IntVar(&b.rounds, "rounds", 61, "samples of each measure")
	flag.DurationVar(&b.slice, "slice", 100*time.Millisecond, "how long one sample runs")
	only := flag.String("only", "", "run only the measures that match this regular expression, such as Sandbox, TypeScript or Python")
	flag.Parse()
	b.only = must(regexp.Compile(*only))
	b.run([]int{20, 200})
}

func (b *bench) run(scale []int) {
	b.dir = must(os.MkdirTemp("", "bench"))
	defer func() { check(os.RemoveAll(b.dir)) }()
	const module = "github.com/goplugin/goplugin/interop/bench/"
	build := exec.Command("go", "build", "-o", b.dir, module+"ours", module+"theirs", module+"floor", module+"bare")
	build.Stderr = os.Stderr
	check(build.Run())

	// The context can be cancelled, as a real program's can, because watching it adds to the cost of each call.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ours := func() *host { return ourHost(ctx, b.path("ours")) }
	theirs := func() *host { return stockHost(ctx, b.path("theirs"), true) }
	plaintext := func() *host { return stockHost(ctx, b.path("theirs"), false) }
	ourHostTheirPlugin := func() *host { return ourHost(ctx, b.path("theirs")) }
	theirHostOurPlugin := func() *host { return stockHost(ctx, b.path("ours"), true) }

	b.printf("%s, %s/%s, %d CPUs; medians of %d alternating samples\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), b.rounds)
	b.printf("| Measure | goplugin | go-plugin | Ratio | go-plugin, no TLS | Floor |\n|---|---|---|---|---|---|\n")
	for _, row := range []struct {
		name, unit string
		ours       launcher
		measure    func(launcher) sampler
		floor      func() sampler
	}{
		{"Launch to first reply", "µs", ours, b.firstReply, b.bareExec},
		{"Unary, 64 B, one caller", "µs", ours, b.unary(64, 1), func() sampler { return b.bareEcho(64) }},
		{"Unary, 1 MiB each way", "µs", ours, b.unary(1<<20, 1), func() sampler { return b.bareEcho(1 << 20) }},
		{"Unary, 64 callers, time a call", "µs", ours, b.unary(64, 64), nil},
		{"Stream of 32 KiB messages, each", "µs", ours, b.stream, nil},
		{"Unary, our host with a stock plugin", "µs", ourHostTheirPlugin, b.unary(64, 1), nil},
		{"Unary, a stock host with our plugin", "µs", theirHostOurPlugin, b.unary(64, 1), nil},
		{"A call that passes a 1 KiB reader", "µs", ours, b.reader, nil},
		{"An idle plugin's private memory", "KiB", ours, idleMemory("RssAnon"), nil},
		{"The same, with its binary's shared pages", "KiB", ours, idleMemory("VmRSS"), nil},
	} {
		if !b.only.MatchString(row.name) {
			continue
		}
		samplers := []sampler{row.measure(row.ours), row.measure(theirs), row.measure(plaintext)}
		if row.floor != nil {
			samplers = append(samplers, row.floor())
		}
		b.report(row.name, row.unit, b.medians(samplers))
	}
	if name := "A plugin's binary"; b.only.MatchString(name) {
		b.report(name, "KiB", b.medians([]sampler{b.binarySize("ours"), b.binarySize("theirs")}))
	}
	if b.only.MatchString("Sandbox") {
		b.sandbox(ctx)
	}
	b.languages(ctx)
	if b.only.MatchString("Live plugins") {
		b.scale(ours, scale)
	}
}

// medians returns each sampler's median. The samplers take turns, and each round starts
// with a different sampler, so that none gains from its position. The first round only warms up.
func (b *bench) medians(samplers []sampler) []float64 {
	samples := make([][]float64, len(samplers))
	for round := range b.rounds + 1 {
		for turn := range samplers {
			i := (round + turn) % len(samplers)
			samples[i] = append(samples[i], samplers[i].sample())
		}
	}
	medians := make([]float64, len(samplers))
	for i, s := range samplers {
		s.done()
		medians[i] = slices.Sorted(slices.Values(samples[i][1:]))[b.rounds/2]
	}
	return medians
}

func (b *bench) report(name, unit string, medians []float64) {
	var cells [4]string
	for i, median := range medians {
		if cells[i] = fmt.Sprintf("%.0f %s", median, unit); median < 100 {
			cells[i] = fmt.Sprintf("%.1f %s", median, unit)
		}
	}
	b.printf("| %s | %s | %s | **%.2f** | %s | %s |\n", name, cells[0], cells[1], medians[0]/medians[1], cells[2], cells[3])
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) printf(format string, args ...any) { must(fmt.Fprintf(b.out, format, args...)) }

// check panics on an error, because the figures would be meaningless after it.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
