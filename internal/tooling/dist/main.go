// Command dist builds a release from the git checkout that it is run in: an archive of
// both commands for each target, the module's zip, the packages of the other languages' runtimes,
// their checksums, and a module proxy's directory.
//
// The version is the one that the go command stamps: the commit's tag, or else a pseudo-version.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/mod/module"
)

const (
	defaultTargets = "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64"
	checksumsName  = "checksums.txt"
	dirtySuffix    = "-dirty"
)

// releaseFile matches the names of the archives, the wheel and the npm tarball.
var releaseFile = regexp.MustCompile(`^(goplugin[_-]|goplugin-goplugin-)`)

func main() {
	log.SetFlags(0)
	out := flag.String("out", "dist", "the `directory` to write to")
	targets := flag.String("targets", defaultTargets, "a comma-separated `list` of GOOS/GOARCH")
	packages := flag.String("packages", defaultPackages, "a comma-separated `list` of the runtimes to package, which may be empty")
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatalf("dist: unexpected argument %q; see -help", flag.Arg(0))
	}
	if err := run(context.Background(), *out, strings.Split(*targets, ","), strings.Fields(strings.ReplaceAll(*packages, ",", " "))); err != nil {
		log.Fatal("dist: ", err)
	}
}

// release is the release that is being built.
type release struct {
	root, out string
	// module and committed are set by the first build, from what the go command stamped.
	module    module.Version
	committed time.Time
	checksums bytes.Buffer
}

func run(ctx context.Context, out string, targets, packages []string) error {
	root, err := command(ctx, "", nil, "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return fmt.Errorf("a release is built from a git checkout: %w", err)
	}
	r := &release{root: strings.TrimSpace(root), out: out}
	packers, err := r.packers(ctx, packages)
	if err != nil {
		return err
	}
	if err := r.clear(); err != nil {
		return err
	}
	for _, target := range targets {
		if err := r.buildTarget(ctx, target); err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
	}
	for _, pack := range packers {
		if err := r.buildPackage(ctx, pack); err != nil {
			return err
		}
	}
	content, err := r.moduleZip(ctx)
	if err != nil {
		return err
	}
	if err := r.publish("module.zip", content); err != nil {
		return err
	}
	if err := r.addToProxy(content); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, checksumsName), r.checksums.Bytes(), 0o666)
}

// clear removes the files that an earlier run listed in its checksums, and no others.
func (r *release) clear() error {
	listed, _ := os.ReadFile(filepath.Join(r.out, checksumsName)) // There may have been no earlier run.
	for line := range strings.Lines(string(listed) + "  " + checksumsName) {
		_, name, _ := strings.Cut(strings.TrimRight(line, "\r\n"), "  ")
		if name == checksumsName || releaseFile.MatchString(name) && filepath.Base(name) == name {
			if err := os.Remove(filepath.Join(r.out, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
				return err
			}
		}
	}
	return os.MkdirAll(r.out, 0o777)
}

func (r *release) buildTarget(ctx context.Context, target string) error {
	goos, goarch, ok := strings.Cut(target, "/")
	if !ok {
		return errors.New("want GOOS/GOARCH, such as linux/amd64")
	}
	bin, err := os.MkdirTemp("", "goplugin-dist")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(bin) }() // It is a temporary directory.
	env := []string{"GOOS=" + goos, "GOARCH=" + goarch, "CGO_ENABLED=0", "GOWORK=off"}
	if _, err := command(ctx, r.root, env, "go", "build", "-trimpath", "-buildvcs=true", "-ldflags=-s -w", "-o", bin, "./cmd/..."); err != nil {
		return err
	}
	programs, err := os.ReadDir(bin)
	if err != nil {
		return err
	}
	members := []member{{filepath.Join(r.root, "LICENSE"), 0o644}}
	for _, program := range programs {
		members = append(members, member{filepath.Join(bin, program.Name()), 0o755})
	}
	info, err := buildinfo.ReadFile(members[len(members)-1].path)
	if err != nil {
		return err
	}
	if r.module.Version == "" {
		if err := r.setVersion(info); err != nil {
			return err
		}
	}
	pack, extension := packTar, ".tar.gz"
	if goos == "windows" {
		pack, extension = packZip, ".zip"
	}
	content, err := pack(members, r.committed)
	if err != nil {
		return err
	}
	return r.publish(goos+"_"+goarch+extension, content)
}

func (r *release) setVersion(info *buildinfo.BuildInfo) error {
	version, dirty := strings.CutSuffix(info.Main.Version, "+dirty")
	if dirty {
		version += dirtySuffix // A module's version cannot have build metadata.
		log.Print("dist: warning: the checkout has uncommitted changes, and untracked files are left out of the module's zip")
	}
	r.module, r.committed = module.Version{Path: info.Main.Path, Version: version}, commitTime(info)
	if err := module.Check(r.module.Path, version); err != nil {
		return fmt.Errorf("the go command found no version; build from a clone that has a commit: %w", err)
	}
	return nil
}

func (r *release) publish(suffix string, content []byte) error {
	return r.publishAs("goplugin_"+r.module.Version+"_"+suffix, content)
}

func (r *release) publishAs(name string, content []byte) error {
	fmt.Fprintf(&r.checksums, "%x  %s\n", sha256.Sum256(content), name)
	log.Print(filepath.Join(r.out, name))
	return os.WriteFile(filepath.Join(r.out, name), content, 0o666)
}

func command(ctx context.Context, dir string, env []string, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", name, args[0], err, out)
	}
	return string(out), nil
}
