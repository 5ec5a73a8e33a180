package publish

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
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
