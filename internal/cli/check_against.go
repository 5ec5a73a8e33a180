package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/cli/conform"
	"github.com/goplugin/goplugin/internal/cli/probe"
	"github.com/goplugin/goplugin/internal/runtime/schema"
)

// readBaseline reads the older release that --against names, which is a descriptor set or a plugin.
func (a *app) readBaseline(ctx context.Context, flags *targetFlags, path string) (*probe.Outline, error) {
	set, err := probe.ReadDescriptorSets(path)
	if err == nil {
		return set.Outline()
	}
	if _, missing := os.Stat(path); missing == nil && filepath.Base(path) == path {
		path = "." + string(filepath.Separator) + path // A bare name would be looked for in PATH, where another release may be.
	}
	if !isProgram(path) {
		return nil, usageError("--against %w; pass an older binary of the plugin that may be executed, or write a descriptor set with buf build -o FILE", err)
	}
	plugin, err := a.identify(ctx, flags, path)
	if err != nil {
		return nil, err
	}
	outline, err := plugin.Outline(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("--against %s: %w", path, err)
	}
	return outline, nil
}

// isProgram goes by the name on Windows, where any file may be executed.
func isProgram(path string) bool {
	found, err := exec.LookPath(path)
	return err == nil && (runtime.GOOS != "windows" || strings.EqualFold(filepath.Ext(found), ".exe"))
}

// compareSchemas returns a result for each change that would break a host that was built for the
// older release.
func compareSchemas(ctx context.Context, old *probe.Outline, plugin *probe.Plugin) []conform.Result {
	var results []conform.Result
	fail := func(detail, fix string) {
		results = append(results, conform.Result{Name: "schema", Status: conform.Fail, Detail: detail, Fix: fix})
	}
	current, err := plugin.Outline(ctx, old)
	if err != nil {
		fail(err.Error(), "make the plugin start, and serve gRPC reflection")
		return results
	}
	const keepOld = "keep it beside its successor, since released hosts may call it"
	var before, after []protoreflect.ServiceDescriptor
	for _, service := range old.Services {
		name, successor := string(service.FullName()), current.Find(service.FullName())
		if slices.Contains(old.Served, name) && !slices.Contains(current.Served, name) {
			fail(name+" is no longer served", keepOld)
		}
		if successor == nil {
			continue
		}
		before, after = append(before, service), append(after, successor)
		for _, method := range probe.Methods(service) {
			// A plugin may stop calling a method of its host.
			if slices.Contains(current.Served, name) && successor.Methods().ByName(method.Name()) == nil {
				fail(string(method.FullName())+" is gone", keepOld)
			}
		}
	}
	comparison := schema.NewComparison("the old one", "the new one")
	comparison.Add(schema.Describe(before...), schema.Describe(after...))
	for _, conflict := range comparison.Conflicts() {
		fail(conflict, "restore the old form, and add a new field or method for the new one")
	}
	switch {
	case len(results) > 0:
	case len(before) == 0:
		fail("the two have no service in common, so nothing was compared", "pass an older release of this plugin to --against")
	default:
		results = append(results, conform.Result{Name: "schema", Status: conform.Pass, Detail: fmt.Sprintf("no change breaks the wire; services compared: %d", len(before))})
	}
	return results
}
