package publish

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/manifest"
)

// build is a Go main package on one platform.
type build struct {
	request  *Request
	platform string
	// extra has the files that go with the program.
	extra *tree
}

// planBuilds checks the package on every platform before anything is built, because a build can
// take minutes.
func planBuilds(ctx context.Context, r *Request) (parts []part, _ error) {
	extra, err := readIncluded(r)
	if err != nil {
		return nil, err
	}
	platforms := r.Platforms
	if len(platforms) == 0 {
		platforms = goPlatforms
	}
	for _, platform := range platforms {
		b := build{r, platform, extra}
		name, err := b.goCommand(ctx, "list", "-find", "-f", "{{.Name}}")
		if err != nil {
			return nil, err
		}
		if name != "main" {
			return nil, invalid("%s is the Go package %s, which is not a program; give the directory of the plugin's main package", r.Path, name)
		}
		if err := extra.checkCase(platform); err != nil {
			return nil, err
		}
		parts = append(parts, part{platform, b})
	}
	return parts, nil
}

// readIncluded returns the files that go with a Go package. One from outside the package's directory,
// such as the module's licence, goes to the top of the archive. An included directory is searched
// for secrets, as any other is.
func readIncluded(r *Request) (*tree, error) {
	all := new(tree)
	for _, included := range r.Include {
		source, name := filepath.Join(r.Path, included), included
		if filepath.IsAbs(included) {
			source = included
		}
		if !filepath.IsLocal(included) {
			name = filepath.Base(source)
		}
		found, err := readPath(r, source)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, invalid("--include %s names no file; give its path from %s, as in ../../LICENSE", included, r.Path)
		} else if err != nil {
			return nil, err
		}
		for _, m := range found {
			m.name = path.Join(name, m.name)
			if m.name == manifest.FileName {
				return nil, invalid("--include %s: the manifest is published by itself, from %s", included, r.Path)
			}
			all.members = append(all.members, m)
		}
	}
	return all, nil
}

// readPath returns the files in a directory, or else one file that has no name.
func readPath(r *Request, source string) ([]member, error) {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(source); err == nil && info.IsDir() {
		t, err := readTree(&Request{Signer: r.Signer, Logger: r.Logger}, source)
		if err != nil {
			return nil, err
		}
		return t.members, nil
	}
	m, err := readMember(filepath.Base(source), source)
	if err != nil {
		return nil, err
	}
	filter := sieve{request: &Request{Signer: r.Signer, Include: []string{m.name}}, root: "--include"}
	_, err = filter.keepsFile(m)
	m.name = ""
	return []member{m}, err
}

func (b build) gather(ctx context.Context, scratch string) ([]member, error) {
	b.request.Progress("building " + b.platform)
	program := b.request.name().Program(b.platform)
	output, err := filepath.Abs(filepath.Join(scratch, b.platform, program))
	if err != nil {
		return nil, err
	}
	_, err = b.goCommand(ctx, "build", "-o", output)
	return append([]member{{name: program, path: output, mode: executable}}, b.extra.members...), err
}

// goCommand runs in the package's directory, so that the package may belong to any module.
func (b build) goCommand(ctx context.Context, verb string, flags ...string) (string, error) {
	var stderr strings.Builder
	// These flags keep the location of the source and the state of its checkout out of the program.
	cmd := exec.CommandContext(ctx, "go", append([]string{verb, "-trimpath", "-buildvcs=false"}, flags...)...)
	cmd.Dir, cmd.Stderr = b.request.Path, &stderr
	goos, goarch, _ := strings.Cut(b.platform, "_")
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool { return strings.HasPrefix(entry, PassphraseVariable+"=") })
	cmd.Env = append(cmd.Env, "GOOS="+goos, "GOARCH="+goarch)
	if os.Getenv("CGO_ENABLED") == "" {
		// With cgo, the program would depend on this machine's C compiler and libraries.
		cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
	}
	out, err := cmd.Output()
	if err != nil {
		if stderr.Len() > 0 {
			err = fmt.Errorf("%w\n%s", err, strings.TrimSpace(stderr.String()))
		}
		return "", fmt.Errorf("%s cannot be built for %s: go %s: %w", b.request.Path, b.platform, verb, err)
	}
	return strings.TrimSpace(string(out)), nil
}
