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
	newestFormat = 3
	noVersion    = "-"
	noSigner     = "none"
	noNeeds      = "none"
	// previousMark starts a line about the version before. It has the form of a comment, so that an
	// upgrade does not make the lock unreadable to a host that knows only format 2.
	previousMark = "#previous"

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

// Format returns the file's text, in the oldest format that can hold it.
func (f *File) Format() []byte {
	var out bytes.Buffer
	write := func(prefix string, lines []string) {
		for _, line := range lines {
			out.WriteString(prefix + line + "\n")
		}
	}
	write("", f.header)
	format := 1
	for _, p := range f.plugins {
		format = max(format, p.format())
	}
	fmt.Fprintln(&out, formatName, format)
	for _, p := range f.plugins {
		write("", f.comments[p.Name])
		if p.Previous != nil {
			write(previousMark+" ", p.Previous.lines())
		}
		write("", p.lines())
	}
	write("", f.footer)
	return out.Bytes()
}

func (p Plugin) format() int {
	switch {
	case p.Approved != nil:
		return 3
	case p.IsPackage():
		return 2
	}
	return 1
}

func (p Plugin) lines() (lines []string) {
	add := func(key, value string) {
		if value != "" {
			lines = append(lines, strings.Join([]string{p.Name, cmp.Or(p.Version, noVersion), key, value}, " "))
		}
	}
	add("source", quote(p.Source))
	add("constraint", quote(p.Constraint))
	if p.Source != "" || p.Signer != "" {
		add("signer", cmp.Or(p.Signer, noSigner))
	}
	if p.Approved != nil && p.Approved.Lines() == nil {
		add("approved", noNeeds)
	} else if p.Approved != nil {
		for _, need := range p.Approved.Lines() {
			kind, value, _ := strings.Cut(need, " ")
			add("approved", strings.TrimSpace(kind+" "+quote(value)))
		}
	}
	for _, platform := range p.PlatformNames() {
		add(platform, p.Platforms[platform].String())
	}
	return lines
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
