package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"

	"github.com/hashicorp/go-plugin"
	"golang.org/x/mod/sumdb/dirhash"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
)

const platform = runtime.GOOS + "_" + runtime.GOARCH

// pinnedProgram compares WithSHA256 with go-plugin's SecureConfig, on programs of the same size.
func pinnedProgram(name string, size, rounds int) feature {
	prepare := func(ctx context.Context, b *bench, dir string) (ours, theirs sampler, err error) {
		ourPath, theirPath := filepath.Join(dir, "ours"), filepath.Join(dir, "theirs")
		ourSum := padProgram(ourPath, b.program("interop/bench/ours"), b.scaled(size))
		theirSum := padProgram(theirPath, b.program("interop/bench/theirsrpc"), b.scaled(size))
		ours = b.firstReply(func() *host {
			return ourHost(ctx, ourPath, goplugin.WithSHA256(hex.EncodeToString(ourSum)))
		})
		theirs = b.firstReply(func() *host {
			secure := &plugin.SecureConfig{Checksum: theirSum, Hash: sha256.New()}
			return rpcHost(theirPath, func(c *plugin.ClientConfig) { c.SecureConfig = secure })
		})
		return inMilliseconds(ours), inMilliseconds(theirs), nil
	}
	return feature{name: name, peer: "go-plugin's SecureConfig", unit: "ms", rounds: rounds, prepare: prepare}
}

// pinnedPackage compares a launch that checks a whole package with what Terraform does for the same
// end, which is to check the package with dirhash and then to launch it with go-plugin.
func pinnedPackage(name string, files, rounds int) feature {
	prepare := func(ctx context.Context, b *bench, dir string) (ours, theirs sampler, err error) {
		build := func(plugin, program string) string {
			path := filepath.Join(dir, "example.test", "bench", plugin, "1.0.0", platform, "bench-"+plugin)
			for name, content := range modules(b.scaled(files)) {
				writeFile(filepath.Join(filepath.Dir(path), name), content)
			}
			padProgram(path, b.program("interop/bench/"+program), 0)
			return path
		}
		ourPath, theirPath := build("ours", "ours"), build("theirs", "theirsrpc")
		finder := discovery.Finder{
			Prefix: "bench-", Dirs: []string{dir}, Lock: new(discovery.Lock), Logger: slog.New(slog.DiscardHandler),
		}
		found := must(finder.Record("example.test/bench/ours", ""))
		if found.PackageHash == "" {
			panic("the package is not pinned")
		}
		hash := func() string { return must(dirhash.HashDir(filepath.Dir(theirPath), "", dirhash.Hash1)) }
		locked := hash()
		ours = b.firstReply(func() *host { return ourHost(ctx, ourPath, found.Pin()) })
		theirs = b.firstReply(func() *host {
			if hash() != locked {
				panic("the package has changed")
			}
			return rpcHost(theirPath)
		})
		return inMilliseconds(ours), inMilliseconds(theirs), nil
	}
	return feature{name: name, peer: "dirhash and go-plugin", unit: "ms", rounds: rounds, prepare: prepare}
}

// padProgram copies a program, with enough noise behind it to reach a size. It returns the SHA-256.
func padProgram(to, from string, size int) []byte {
	program, hash := must(os.ReadFile(from)), sha256.New()
	check(os.MkdirAll(filepath.Dir(to), 0o755))
	file := must(os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755))
	both := io.MultiWriter(file, hash)
	must(both.Write(program))
	must(io.CopyN(both, rand.NewChaCha8([32]byte{}), int64(max(0, size-len(program)))))
	check(file.Sync()) // Otherwise the disk would be written to during the samples.
	check(file.Close())
	return hash.Sum(nil)
}

// modules yields files like a script's dependencies: ten to a directory, and of up to 8 KB each.
func modules(count int) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		random := rand.New(rand.NewPCG(1, 2))
		for i := range count {
			var content []byte
			for size := random.IntN(8000); len(content) < size; {
				content = fmt.Appendf(content, "export const value%d = %d;\n", len(content), random.Uint32())
			}
			if !yield(fmt.Sprintf("modules/m%d/lib%d/file%d.js", i/100, i/10, i), content) {
				return
			}
		}
	}
}

func writeFile(path string, content []byte) {
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, content, 0o644))
}

func inMilliseconds(s sampler) sampler {
	return sampler{done: s.done, sample: func() float64 { return s.sample() / 1000 }}
}
