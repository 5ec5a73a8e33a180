package lockfile

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	formatName   = "goplugin-lock"
	newestFormat = 2
	noVersion    = "-"
	noSigner     = "none"

	// ProgramPrefix starts [Hashes.Program].
	ProgramPrefix = "sha256:"
	// ArchivePrefix starts [Hashes.Archive].
	ArchivePrefix = "zh:"
)

var (
	programPattern = regexp.MustCompile(`^` + ProgramPrefix + `[0-9a-f]{64}$`)
	archivePattern = regexp.MustCompile(`^` + ArchivePrefix + `[0-9a-f]{64}$`)
	packagePattern = regexp.MustCompile(`^h1:[0-9A-Za-z+/]{43}=$`)
)

// ParseHash returns the Hashes that hold only the one hash in text.
func ParseHash(text string) (_ Hashes, ok bool) {
	switch lower := strings.ToLower(text); {
	case programPattern.MatchString(lower):
		return Hashes{Program: lower}, true
	case archivePattern.MatchString(lower):
		return Hashes{Archive: lower}, true
	case packagePattern.MatchString(text):
		return Hashes{Package: text}, true
	}
	return Hashes{}, false
}

// String returns the hashes as a line of the file has them.
func (h Hashes) String() string {
	return strings.Join(strings.Fields(h.Package+" "+h.Archive+" "+h.Program), " ")
}

// Format returns the file's text, in format 1 unless the lock has a package.
func (f *File) Format() []byte {
	var out bytes.Buffer
	comment := func(lines []string) {
		for _, line := range lines {
			out.WriteString(line + "\n")
		}
	}
	comment(f.header)
	format := 1
	if slices.ContainsFunc(f.plugins, Plugin.IsPackage) {
		format = 2
	}
	fmt.Fprintln(&out, formatName, format)
	for _, p := range f.plugins {
		comment(f.comments[p.Name])
		line := func(key, value string) {
			if value != "" {
				fmt.Fprintln(&out, p.Name, cmp.Or(p.Version, noVersion), key, value)
			}
		}
		line("source", quote(p.Source))
		line("constraint", quote(p.Constraint))
		if p.Source != "" || p.Signer != "" {
			line("signer", cmp.Or(p.Signer, noSigner))
		}
		for _, platform := range p.PlatformNames() {
			line(platform, p.Platforms[platform].String())
		}
	}
	comment(f.footer)
	return out.Bytes()
}

// IsPackage reports whether the lock knows more of a plugin than the sums of its executables, and
// so needs format 2.
func (p Plugin) IsPackage() bool {
	for _, hashes := range p.Platforms {
		if hashes.CoverPackage() {
			return true
		}
	}
	return p.Source != "" || p.Signer != "" || p.Constraint != ""
}

// quote leaves a value as it is if the parser would read it back so.
// Otherwise it writes a Go string that has no space and cannot start a comment.
func quote(value string) string {
	unusual := func(word string) bool { return !CanName(word) }
	if value == "" || value[0] != '"' && !slices.ContainsFunc(strings.Split(value, " "), unusual) {
		return value
	}
	return strings.NewReplacer(" ", `\x20`, "#", `\x23`).Replace(strconv.Quote(value))
}
