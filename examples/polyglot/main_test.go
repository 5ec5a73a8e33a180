package main

import (
	"os"
	"strings"
	"testing"
)

// TestPolyglot, in the interop module, runs the pipeline.
func TestHostIsShortAndHasNoPolicy(t *testing.T) {
	source, err := os.ReadFile("main.go")
	if lines := strings.Count(string(source), "\n"); err != nil || lines >= 100 {
		t.Errorf("main.go has %d lines, want fewer than 100: %v", lines, err)
	}
	if strings.Contains(string(source), "goplugin/sandbox") {
		t.Error("main.go imports package sandbox, but the manifests and the lock should decide each grant")
	}
}
