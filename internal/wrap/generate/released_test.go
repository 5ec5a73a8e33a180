package generate_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// declarations returns each line of a .proto that declares something, after the name of its block.
func declarations(contract string) (all []string) {
	var block string
	for line := range strings.Lines(contract) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "message ") || strings.HasPrefix(line, "service ") {
			block = strings.Fields(line)[1]
			all = append(all, block)
		} else if strings.Contains(line, "Removed, ") || line != "" && line != "}" && !strings.HasPrefix(line, "//") {
			all = append(all, block+": "+line)
		}
	}
	return all
}

// The first release wrote testdata/released/api.proto. Never write that file again.
func TestReleasedContractOpensWhole(t *testing.T) {
	t.Parallel()
	config := newPackage(t, "")
	config.Omit = []string{"fs.FileInfo.Sys"}
	released := read(t, "testdata/released/api.proto")
	write(t, filepath.Join(config.Dir, "api.go"), read(t, "testdata/released/api.go"))
	write(t, filepath.Join(config.Dir, "apiplugin", "api.proto"), released)
	contract, err := run(t, config)
	check(t, err)
	now := declarations(contract)
	for _, declaration := range declarations(released) {
		if !slices.Contains(now, declaration) {
			t.Errorf("the new .proto lacks %q", declaration)
		}
	}
	if again, err := run(t, config); err != nil || again != contract {
		t.Errorf("a second run gave the error %v, or changed the .proto", err)
	}

	// A new version is free to send an fs.FileInfo by value.
	check(t, os.RemoveAll(filepath.Join(config.Dir, "apiplugin")))
	config.Omit = nil
	if fresh, err := run(t, config); err != nil || !strings.Contains(fresh, "message FileInfo {") {
		t.Errorf("with no .proto, the error is %v, and fs.FileInfo is not a message:\n%s", err, fresh)
	}
}
