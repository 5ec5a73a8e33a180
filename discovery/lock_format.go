package discovery

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The format is described in docs/discovery.md. Files of format 1 must open for ever.
const (
	formatName    = "goplugin-lock"
	formatVersion = 1
	noVersion     = "-"
	sumPrefix     = "sha256:"
)

var (
	platformPattern = regexp.MustCompile(`^[a-z0-9]+_[a-z0-9]+$`)
	sumPattern      = regexp.MustCompile(`^` + sumPrefix + `[0-9a-f]{64}$`)
	conflictPattern = regexp.MustCompile(`^(<{7}|={7}|>{7}|\|{7})`)
	lineEndings     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// ParseLock reads the content of a lock file, such as one that a host embeds.
// An error starts with the file's name and the line's number.
func ParseLock(filename string, data []byte) (*Lock, error) {
	// Windows' editors add a byte order mark, and its shell redirects in UTF-16.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filename, err)
	}
	p := lockParser{lock: &Lock{comments: map[string][]string{}}}
	for i, line := range strings.Split(lineEndings.Replace(string(data)), "\n") {
		if err := p.parseLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", filename, i+1, err)
		}
	}
	if !p.started {
		return nil, fmt.Errorf("%s:1: the file is empty; restore it, or remove it and run goplugin lock", filename)
	}
	p.lock.footer = p.comments
	return p.lock, nil
}

type lockParser struct {
	lock *Lock
	// started is set once the format's line has been read.
	started bool
	// comments have been read since the last entry. They belong to the next entry.
	comments []string
}

func (p *lockParser) parseLine(line string) error {
	if conflictPattern.MatchString(line) {
		return errors.New("this is a merge conflict; keep the lines of one side, and remove the markers")
	}
	line, comment, hasComment := strings.Cut(line, "#")
	if hasComment {
		p.comments = append(p.comments, strings.TrimSpace("#"+comment))
	}
	fields := strings.Fields(line)
	switch {
	case len(fields) == 0:
		return nil
	case !p.started:
		p.started, p.lock.header, p.comments = true, p.comments, nil
		return checkFormat(fields)
	}
	entry, err := parseEntry(fields)
	if err != nil {
		return err
	}
	p.lock.comments[entry.Name], p.comments = append(p.lock.comments[entry.Name], p.comments...), nil
	start, end := p.lock.span(entry.Name)
	for _, earlier := range p.lock.entries[start:end] {
		switch {
		case earlier == entry:
			return nil
		case earlier.Version != entry.Version:
			return fmt.Errorf("%s has %s here and %s above; keep one", entry.Name, describeVersion(entry.Version), describeVersion(earlier.Version))
		case earlier.Platform == entry.Platform:
			return fmt.Errorf("%s has another checksum for %s above; keep one", entry.Name, entry.Platform)
		}
	}
	p.lock.insert(entry)
	return nil
}

func checkFormat(fields []string) error {
	if len(fields) == 2 && fields[0] == formatName {
		switch version, _ := strconv.Atoi(fields[1]); {
		case version == formatVersion:
			return nil
		case version > formatVersion:
			return fmt.Errorf("the file has format %d, and this program reads format %d; upgrade the program", version, formatVersion)
		}
	}
	return fmt.Errorf(`a lock file starts with "%s %d", not %.40q`, formatName, formatVersion, strings.Join(fields, " "))
}

func parseEntry(fields []string) (LockEntry, error) {
	if len(fields) != 4 {
		return LockEntry{}, fmt.Errorf("want NAME VERSION PLATFORM %sSUM, not %.120q", sumPrefix, strings.Join(fields, " "))
	}
	version, isVersion := canonicalVersion(fields[1])
	sum := strings.ToLower(fields[3])
	switch {
	case !isLockable(fields[0]):
		return LockEntry{}, fmt.Errorf("the name %.80q has an invisible or invalid character; save the file as UTF-8, and retype the name", fields[0])
	case !isVersion && fields[1] != noVersion:
		return LockEntry{}, fmt.Errorf("%.40q is not a version; write one such as 1.2.3, or %s for none", fields[1], noVersion)
	case !platformPattern.MatchString(fields[2]):
		return LockEntry{}, fmt.Errorf("%.40q is not a platform; write one such as linux_amd64", fields[2])
	case !sumPattern.MatchString(sum):
		return LockEntry{}, fmt.Errorf("%.80q is not a checksum; write %s and 64 hexadecimal digits", fields[3], sumPrefix)
	}
	return LockEntry{Name: fields[0], Version: version, Platform: fields[2], SHA256: strings.TrimPrefix(sum, sumPrefix)}, nil
}

func (l *Lock) format() []byte {
	var out bytes.Buffer
	comment := func(lines []string) {
		for _, line := range lines {
			out.WriteString(line + "\n")
		}
	}
	comment(l.header)
	fmt.Fprintln(&out, formatName, formatVersion)
	for i, e := range l.entries {
		if i == 0 || e.Name != l.entries[i-1].Name {
			comment(l.comments[e.Name])
		}
		fmt.Fprintln(&out, e.Name, cmp.Or(e.Version, noVersion), e.Platform, sumPrefix+e.SHA256)
	}
	comment(l.footer)
	return out.Bytes()
}
