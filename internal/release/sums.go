package release

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// sumLine matches a line from sha256sum, which puts a star before a file that it read as binary.
var sumLine = regexp.MustCompile(`^([0-9a-fA-F]{64})[ \t]+\*?(?:\./)?(.+)$`)

// Sums is a SHA256SUMS file. It maps a file's name to its SHA-256 in hexadecimal.
type Sums map[string]string

// ParseSums reads what sha256sum prints.
func ParseSums(data []byte) (Sums, error) {
	sums := Sums{}
	for i, line := range strings.Split(string(data), "\n") {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		match := sumLine.FindStringSubmatch(line)
		if match == nil {
			return nil, fmt.Errorf("line %d of SHA256SUMS is not a SHA-256 and a file's name", i+1)
		}
		sum, name := strings.ToLower(match[1]), match[2]
		if earlier, ok := sums[name]; ok && earlier != sum {
			return nil, fmt.Errorf("SHA256SUMS has two sums for %.200q", name)
		}
		sums[name] = sum
	}
	return sums, nil
}

// Format returns the sums as sha256sum prints them, sorted by name.
func (s Sums) Format() []byte {
	var out []byte
	for _, name := range slices.Sorted(maps.Keys(s)) {
		out = fmt.Appendf(out, "%s  %s\n", s[name], name)
	}
	return out
}
