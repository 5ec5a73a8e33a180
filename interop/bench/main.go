// Bench measures goplugin beside hashicorp/go-plugin on Linux, and its other languages beside
// hand-written plugins. It prints the figures of docs/reference/performance.md. Run it with make
// bench, on an idle machine.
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
	// bulk is the length of the long reader.
	bulk int64
	only *regexp.Regexp
	// others are the languages other than Go.
	others []language
	// features are the rows that compare a feature with its nearest peer.
	features []feature
}

func main() {
	b := &bench{out: os.Stdout, bulk: 1 << 30, others: otherLanguages, features: allFeatures}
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
	build := exec.Command("go", "build", "-o", b.dir, module+"ours", module+"theirs", module+"floor", module+"bare", module+"hog",
		module+"theirsrpc", module+"traced")
	build.Stderr = os.Stderr
	check(build.Run())

	// The context can be cancelled, as a real program's can, because watching it adds to the cost of each call.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	b.printf("%s, %s/%s, %d CPUs; medians of %d alternating samples\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), b.rounds)
	b.defaults(ctx)
	b.hashicorp(ctx)
	b.wrapped(ctx)
	b.peers(ctx)
	if b.only.MatchString("Shared memory") {
		b.sharing(ctx)
	}
	if b.only.MatchString("Sandbox") {
		b.sandbox(ctx)
	}
	b.languages(ctx)
	b.compareFeatures(ctx)
	if b.only.MatchString("Live plugins") {
		b.scale(func() *host { return ourHost(ctx, b.path("ours")) }, scale)
	}
}

// samples returns each sampler's samples. The samplers take turns, and each round starts
// with a different sampler, so that none gains from its position. One more round comes first, to warm up.
func (b *bench) samples(samplers []sampler) [][]float64 {
	samples := make([][]float64, len(samplers))
	for round := range b.rounds + 1 {
		for turn := range samplers {
			i := (round + turn) % len(samplers)
			samples[i] = append(samples[i], samplers[i].sample())
		}
	}
	for i, s := range samplers {
		s.done()
		samples[i] = samples[i][1:]
	}
	return samples
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (b *bench) medians(samplers []sampler) (medians []float64) {
	for _, samples := range b.samples(samplers) {
		medians = append(medians, median(samples))
	}
	return medians
}

// printPair prints a row for two things that take nearly the same time. The machine's speed drifts by more
// than they differ, so the ratio is the median of each round's own ratio.
func (b *bench) printPair(name string, ours, other sampler) {
	samples := b.samples([]sampler{ours, other})
	ratios := make([]float64, b.rounds)
	for i := range ratios {
		ratios[i] = samples[0][i] / samples[1][i]
	}
	b.printf("| %s | %.1f µs | %.1f µs | **%.2f** |\n", name, median(samples[0]), median(samples[1]), median(ratios))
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
