// Package docs holds the manual, and the tests that keep it true.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// eachPage runs a check on the README, the changelog, and every page of the manual and of the
// reference.
func eachPage(t *testing.T, check func(t *testing.T, path, text string)) {
	for _, pattern := range []string{"../*.md", "*.md", "reference/*.md"} {
		pages, err := filepath.Glob(pattern)
		if err != nil || len(pages) == 0 {
			t.Fatalf("%s matches %d pages: %v", pattern, len(pages), err)
		}
		for _, path := range pages {
			t.Run(filepath.Base(path), func(t *testing.T) { check(t, path, read(t, path)) })
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func codeLines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		if line := strings.Join(strings.Fields(line), " "); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// TestSnippets checks that each Go block names the file that it comes from, and is
// still in it. Spacing does not count, and a line "// ..." skips ahead.
func TestSnippets(t *testing.T) {
	blocks := regexp.MustCompile("(?s)(?:<!-- from: (\\S+) -->\\s*)?```(\\w*)\n(.*?)```")
	eachPage(t, func(t *testing.T, _, text string) {
		for _, block := range blocks.FindAllStringSubmatch(text, -1) {
			from, language, snippet := block[1], block[2], block[3]
			if from == "" {
				if language == "go" {
					t.Errorf("put <!-- from: FILE --> before:\n%s", snippet)
				}
				continue
			}
			source := "\n" + strings.Join(codeLines(read(t, "../"+from)), "\n") + "\n"
			for part := range strings.SplitSeq("\n"+strings.Join(codeLines(snippet), "\n")+"\n", "\n// ...\n") {
				if part = strings.Trim(part, "\n"); part == "" {
					continue
				}
				_, rest, found := strings.Cut(source, "\n"+part+"\n")
				if source = "\n" + rest; !found {
					t.Errorf("%s no longer has:\n%s", from, part)
					break
				}
			}
		}
	})
}

func TestLinks(t *testing.T) {
	links, headings := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation, code := regexp.MustCompile(`[^\w\- ]`), regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	eachPage(t, func(t *testing.T, path, text string) {
		for _, link := range links.FindAllStringSubmatch(code.ReplaceAllString(text, "code"), -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Error(err)
			} else if link[2] != "" && !slices.ContainsFunc(headings.FindAllStringSubmatch(read(t, target), -1), func(heading []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == link[2]
			}) {
				t.Errorf("%s has no heading for #%s", target, link[2])
			}
		}
	})
}

// TestNames checks that the runtime has every name that the manual gives it, and that the manual has every option.
func TestNames(t *testing.T) {
	api := testtool.Run(t, "..", "go", "doc", "-all", ".")
	var manual strings.Builder
	names := regexp.MustCompile("\\bgoplugin\\.([A-Z]\\w+)|`(With[A-Z]\\w+|Without[A-Z]\\w+)")
	// The other languages' runtimes are called goplugin too. TestSnippets checks their blocks.
	otherLanguages := regexp.MustCompile("(?s)```(ts|typescript|python)\n.*?```")
	eachPage(t, func(t *testing.T, _, text string) {
		manual.WriteString(text)
		for _, match := range names.FindAllStringSubmatch(otherLanguages.ReplaceAllString(text, ""), -1) {
			if name := match[1] + match[2]; !regexp.MustCompile(`(?m)^(func (\(.*\) )?|type |const |\t)` + name + `\b`).MatchString(api) {
				t.Errorf("package goplugin has no %s", name)
			}
		}
	})
	for _, option := range regexp.MustCompile(`(?m)^func (\w+).* \w*Option$`).FindAllStringSubmatch(api, -1) {
		if !strings.Contains(manual.String(), option[1]) {
			t.Errorf("the manual does not mention %s", option[1])
		}
	}
}
