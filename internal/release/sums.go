package release

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// sumLines match what sha256sum prints, and what it prints with --tag, as openssl and BSD's tools
// do. A star marks a file that was read as binary, and a backslash at the start marks an escaped
// name.
var sumLines = []*regexp.Regexp{
	regexp.MustCompile(`^\\?(?P<sum>[0-9a-fA-F]{64})[ \t]+\*?(?P<name>.+)$`),
	regexp.MustCompile(`^\\?SHA(?:2-)?256 ?\((?P<name>.+)\) ?= ?(?P<sum>[0-9a-fA-F]{64})$`),
}

var archiveName = regexp.MustCompile(`\.(zip|tar\.gz|tgz)$`)

// Sums is a SHA256SUMS file. It maps a file's name, without any directory, to its SHA-256 in
// hexadecimal.
type Sums map[string]string

// ParseSums reads what sha256sum prints, and passes over the comments that it allows.
func ParseSums(data []byte) (Sums, error) {
	sums := Sums{}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(plaintext.Decode(data)))
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, sum, ok := parseSumLine(line)
		if !ok {
			return nil, fmt.Errorf("line %d of the checksums is not a SHA-256 and a file's name", i+1)
		}
		// Only archives are looked up. Other files, in different directories, may well share a
		// name.
		if earlier, ok := sums[name]; ok && earlier != sum && archiveName.MatchString(name) {
			return nil, fmt.Errorf("the checksums have two sums for %.200q", name)
		}
		sums[name] = sum
	}
	return sums, nil
}

func parseSumLine(line string) (name, sum string, ok bool) {
	for _, pattern := range sumLines {
		if match := pattern.FindStringSubmatch(line); match != nil {
			return baseName(match[pattern.SubexpIndex("name")]), strings.ToLower(match[pattern.SubexpIndex("sum")]), true
		}
	}
	return "", "", false
}

// baseName drops the directory, whichever system wrote the path.
func baseName(path string) string { return path[strings.LastIndexAny(path, `/\`)+1:] }

// Of returns the sum of a file, whose name may have a directory.
func (s Sums) Of(file string) (sum string, listed bool) {
	sum, listed = s[baseName(file)]
	return sum, listed
}

// Format returns the sums as sha256sum prints them, sorted by name.
func (s Sums) Format() []byte {
	var out []byte
	for _, name := range slices.Sorted(maps.Keys(s)) {
		out = fmt.Appendf(out, "%s  %s\n", s[name], name)
	}
	return out
}
