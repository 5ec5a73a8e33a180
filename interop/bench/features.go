package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// feature is a row that compares one of goplugin's features with its nearest peer.
type feature struct {
	name, peer, unit string
	// rounds, unless it is 0, bounds the samples of a slow row.
	rounds int
	// prepare returns the two samplers. It may fill dir, which is removed after the row.
	prepare func(ctx context.Context, b *bench, dir string) (ours, theirs sampler, err error)
}

var allFeatures = []feature{
	setCalls("Set: a 200 B call through a kept client", 200, 1, false),
	setCalls("Set: Get and a 200 B call", 200, 1, true),
	setCalls("Set: Get and a 200 B call, 24 callers", 200, 24, true),
	setCalls("Set: Get and a 300 KB call", 300_000, 1, true),
	replicatedCalls("Set: throughput of two replicas of a CPU-bound plugin in Python", 4),
	confinedCalls("Sandbox: a 200 B call, 24 callers", 200, 24),
	confinedCalls("Sandbox: a 300 KB call", 300_000, 1),
	pinnedProgram("Pinned launch: a 25 MB program", 25e6, 21),
	pinnedProgram("Pinned launch: a 500 MB program", 500e6, 5),
	pinnedPackage("Pinned launch: a package of 300 files", 300, 21),
	pinnedPackage("Pinned launch: a package of 20,000 files", 20_000, 7),
	installation("Install: one 6 MB plugin", 1, 6e6, 1, 11),
	installation("Install: five 90 MB plugins", 5, 90e6, 1, 3),
	installation("Install: a plugin with 3,000 files", 1, 6e6, 3000, 3),
	logging("Logging: a record with a 40 B attribute", 40),
	logging("Logging: a record with a 3 KB attribute", 3000),
}

// compareFeatures prints the table of features.
func (b *bench) compareFeatures(ctx context.Context) {
	heading := sync.OnceFunc(func() {
		b.printf("\n| Measure | Beside | goplugin | The peer | Ratio |\n|---|---|---|---|---|\n")
	})
	for _, f := range b.features {
		if b.only.MatchString(f.name) {
			heading()
			b.compareFeature(ctx, f)
		}
	}
}

func (b *bench) compareFeature(ctx context.Context, f feature) {
	dir := must(os.MkdirTemp(b.dir, "feature"))
	defer func() { check(os.RemoveAll(dir)) }()
	ours, theirs, err := f.prepare(ctx, b, dir)
	if err != nil {
		b.printf("| %s | %s | not measured: %v | | |\n", f.name, f.peer, err)
		return
	}
	sampled := *b
	if f.rounds > 0 {
		sampled.rounds = min(b.rounds, f.rounds)
	}
	samples := sampled.samples([]sampler{ours, theirs})
	ratios := make([]float64, sampled.rounds)
	for i := range ratios {
		ratios[i] = samples[0][i] / samples[1][i]
	}
	b.printf("| %s | %s | %.1f %s | %.1f %[4]s | **%.2[6]f** |\n",
		f.name, f.peer, median(samples[0]), f.unit, median(samples[1]), median(ratios))
}

// scaled shrinks a size as much as the long reader has been shrunk, which the tests do.
func (b *bench) scaled(size int) int { return max(1, int(int64(size)*b.bulk>>30)) }

// program returns the path of a program, which it builds at the first use. The program's directory
// is relative to the repository, and decides which module's requirements apply.
func (b *bench) program(dir string) string {
	path := b.path(filepath.Base(dir))
	if _, err := os.Stat(path); err != nil {
		build := exec.Command("go", "build", "-o", path)
		build.Dir, build.Stderr = filepath.Join(repository(), dir), os.Stderr
		check(build.Run())
	}
	return path
}

func repository() string {
	dir := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/goplugin/goplugin").Output())
	return strings.TrimSpace(string(dir))
}
