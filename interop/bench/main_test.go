//go:build linux

package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/goplugin/goplugin/sandbox"
)

// TestBenchRuns keeps the benchmark working. It asserts nothing about speed.
func TestBenchRuns(t *testing.T) {
	var out strings.Builder
	b := &bench{out: &out, rounds: 1, slice: time.Millisecond, bulk: 1 << 20, only: regexp.MustCompile("")}
	b.run([]int{2})
	want := 41
	if sandbox.Check(sandbox.Policy{}) == nil {
		want += 5
	}
	if ratios := regexp.MustCompile(`\*\*\d+\.\d+\*\*`).FindAllString(out.String(), -1); len(ratios) != want || !strings.Contains(out.String(), "\n| 2 | ") {
		t.Errorf("the report is incomplete:\n%s", &out)
	}
}

func TestLanguagesRun(t *testing.T) {
	for _, l := range otherLanguages {
		t.Run(l.name, func(t *testing.T) {
			var out strings.Builder
			b := &bench{out: &out, dir: t.TempDir(), rounds: 1, slice: time.Millisecond, only: regexp.MustCompile(l.name), others: otherLanguages}
			b.languages(t.Context())
			if strings.Contains(out.String(), "is not measured") { // When CI=true, a missing toolchain is a panic instead.
				t.Skip(out.String())
			}
			rows := regexp.MustCompile(`(?m)^\| (\w+) plugin, .*\*\*\d+\.\d\d\*\* \|$`).FindAllStringSubmatch(out.String(), -1)
			if len(rows) != 7 || rows[0][1] != l.name {
				t.Errorf("want seven rows, for %s alone:\n%s", l.name, &out)
			}
		})
	}
}
