//go:build linux

package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// TestFeaturesRun keeps the rows of features working, at a thousandth of their size.
func TestFeaturesRun(t *testing.T) {
	var out strings.Builder
	b := &bench{
		out: &out, dir: t.TempDir(), rounds: 1, slice: time.Millisecond, bulk: 1 << 20,
		only: regexp.MustCompile(""), features: allFeatures,
	}
	b.compareFeatures(t.Context())
	measured := len(regexp.MustCompile(`\*\*\d+\.\d\d\*\*`).FindAllString(out.String(), -1))
	if measured+strings.Count(out.String(), "not measured") != len(allFeatures) {
		t.Errorf("the report is incomplete:\n%s", &out)
	}
	if os.Getenv("CI") == "true" && strings.Contains(out.String(), "tofu is not installed") {
		t.Errorf("CI must install tofu:\n%s", &out)
	}
}
