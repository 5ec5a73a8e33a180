package scaffold

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// addMissingLines appends the patterns that a .gitignore lacks, so that git does not pick up what
// the project builds and downloads. It reports whether there were any.
func addMissingLines(path string, patterns []byte) (added bool, _ error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return false, err
	}
	if bytes.IndexByte(content, 0) >= 0 {
		return false, fmt.Errorf("%s is not in UTF-8, so git cannot read it; save it as UTF-8", path)
	}
	text := string(plaintext.Decode(content))
	lineEnd := "\n"
	if strings.Contains(text, "\r\n") {
		lineEnd = "\r\n"
	}
	present := strings.Split(text, lineEnd)
	missing := slices.DeleteFunc(strings.Fields(string(patterns)), func(pattern string) bool {
		return slices.Contains(present, pattern)
	})
	if len(missing) == 0 {
		return false, nil
	}
	addition := strings.Join(missing, lineEnd) + lineEnd
	if text != "" && !strings.HasSuffix(text, "\n") {
		addition = lineEnd + addition
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false, err
	}
	_, err = file.WriteString(addition)
	return true, errors.Join(err, file.Close())
}
