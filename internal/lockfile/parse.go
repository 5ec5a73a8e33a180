package lockfile

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/versions"
)

var (
	platformPattern = regexp.MustCompile(`^[a-z0-9]+_[a-z0-9]+$`)
	signerPattern   = regexp.MustCompile(`^([0-9A-F]{40}|[0-9A-F]{64})$`)
	conflictPattern = regexp.MustCompile(`^(<{7}|={7}|>{7}|\|{7})`)
	lineEndings     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// IsPlatform reports whether text has the form GOOS_GOARCH.
func IsPlatform(text string) bool { return platformPattern.MatchString(text) }

// Parse reads the content of a lock file. An error starts with the file's name and the line's
// number.
func Parse(filename string, data []byte) (*File, error) {
	p, previous := newParser(0), newParser(newestFormat)
	for i, line := range strings.Split(lineEndings.Replace(string(plaintext.Decode(data))), "\n") {
		reader := p
		if isAboutPrevious(strings.Fields(line)) {
			reader, line = previous, strings.Replace(line, previousMark, "", 1)
		}
		if err := reader.parseLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", filename, i+1, err)
		}
	}
	if p.format == 0 {
		return nil, fmt.Errorf("%s:1: the file is empty; restore it, or remove it and run goplugin lock", filename)
	}
	p.file.footer = p.comments
	for i, plugin := range p.file.plugins {
		if before, known := previous.file.Get(plugin.Name); known && before.Version != plugin.Version {
			p.file.plugins[i].Previous = &before
		}
	}
	return p.file, nil
}

// isAboutPrevious tells a line about a previous version from a user's own comment that starts
// alike.
func isAboutPrevious(fields []string) bool {
	if len(fields) < 5 || fields[0] != previousMark {
		return false
	}
	_, isVersion := versions.Canonical(fields[2])
	isKey := isProperty(fields[3]) || fields[3] == "approved" || IsPlatform(fields[3])
	return strings.Count(fields[1], "/") == 2 && isVersion && isKey
}

func isProperty(key string) bool { return key == "source" || key == "constraint" || key == "signer" }

func newParser(format int) *parser {
	return &parser{file: &File{comments: map[string][]string{}}, format: format, properties: map[[2]string]string{}}
}

type parser struct {
	file *File
	// format is zero until the format's line has been read.
	format int
	// comments have been read since the last entry. They belong to the next entry.
	comments []string
	// properties has the values read so far, by the plugin's name and the property's.
	properties map[[2]string]string
}

func (p *parser) parseLine(line string) (err error) {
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
	case p.format == 0:
		p.file.header, p.comments = p.comments, nil
		p.format, err = parseFormat(fields)
		return err
	case len(fields) > 2 && fields[2] == "approved" && p.format == 1:
		return fmt.Errorf(`an approval needs a later format; make the first line "%s %d"`, formatName, newestFormat)
	case len(fields) == 3 && fields[2] == "approved":
		return fmt.Errorf("approved is followed by nothing; write a need, such as read /srv/data, or %s", noNeeds)
	case len(fields) < 4 || len(fields) > 4 && p.format == 1:
		return fmt.Errorf("want NAME VERSION PLATFORM %sSUM, not %.120q", ProgramPrefix, strings.Join(fields, " "))
	}
	plugin, err := p.plugin(fields[0], fields[1])
	if err != nil {
		return err
	}
	switch key := fields[2]; {
	case p.format > 1 && isProperty(key):
		err = p.setProperty(&plugin, key, strings.Join(fields[3:], " "))
	case key == "approved":
		err = approve(&plugin, fields[3], strings.Join(fields[4:], " "))
	default:
		err = p.setHashes(&plugin, key, fields[3:])
	}
	p.file.comments[plugin.Name], p.comments = append(p.file.comments[plugin.Name], p.comments...), nil
	p.file.Put(plugin)
	return err
}

func parseFormat(fields []string) (int, error) {
	if len(fields) == 2 && fields[0] == formatName {
		switch format, _ := strconv.Atoi(fields[1]); {
		case format > newestFormat:
			return 0, fmt.Errorf("the file has format %d, and this program reads up to format %d; upgrade the program", format, newestFormat)
		case format > 0:
			return format, nil
		}
	}
	return 0, fmt.Errorf(`a lock file starts with its format, as in "%s 1", not %.40q`,
		formatName, strings.Join(fields, " "))
}

// plugin returns what earlier lines have said about the plugin that a line starts with.
func (p *parser) plugin(name, versionText string) (Plugin, error) {
	version, isVersion := versions.Canonical(versionText)
	plugin, seen := p.file.Get(name)
	switch {
	case !CanName(name):
		return Plugin{}, fmt.Errorf("the name %.80q has an invisible or invalid character; save the file as UTF-8, and retype the name", name)
	case !isVersion && versionText != noVersion:
		return Plugin{}, fmt.Errorf("%.40q is not a version; write one such as 1.2.3, or %s for none", versionText, noVersion)
	case seen && plugin.Version != version:
		return Plugin{}, fmt.Errorf("%s has %s here and %s above; keep one", name, versions.Describe(version), versions.Describe(plugin.Version))
	}
	plugin.Version = version
	return plugin, nil
}

// unquote undoes [quote].
func unquote(key, value string) (string, error) {
	if !strings.HasPrefix(value, `"`) {
		return value, nil
	}
	text, err := strconv.Unquote(value)
	if err != nil {
		return "", fmt.Errorf("the %s starts with a quotation mark, but is not a quoted string", key)
	}
	return text, nil
}

func approve(plugin *Plugin, kind, value string) error {
	if !strings.Contains(plugin.Name, "/") {
		return fmt.Errorf("%s is a plain file, and only a package has approvals; confine it in its host", plugin.Name)
	}
	if plugin.Approved == nil {
		plugin.Approved = new(manifest.Needs)
	}
	value, err := unquote("approved value", value)
	if err != nil || kind == noNeeds && value == "" {
		return err
	}
	return plugin.Approved.Add(kind, value)
}

func (p *parser) setProperty(plugin *Plugin, key, value string) error {
	value, err := unquote(key, value)
	if err != nil {
		return err
	}
	if earlier, ok := p.properties[[2]string{plugin.Name, key}]; ok && earlier != value {
		return fmt.Errorf("%s has another %s above; keep one", plugin.Name, key)
	}
	p.properties[[2]string{plugin.Name, key}] = value
	switch {
	case key == "source":
		plugin.Source = value
	case key == "constraint":
		plugin.Constraint = value
		_, err = versions.ParseConstraint(value)
	case signerPattern.MatchString(strings.ToUpper(value)):
		plugin.Signer = strings.ToUpper(value)
	case value != noSigner:
		err = fmt.Errorf("%.80q is not a signer; write a key's whole fingerprint with no spaces, or %s", value, noSigner)
	}
	return err
}

func (p *parser) setHashes(plugin *Plugin, platform string, texts []string) (err error) {
	if !IsPlatform(platform) {
		return fmt.Errorf("%.40q is not a platform; write one such as linux_amd64", platform)
	}
	for _, text := range texts {
		hash, ok := ParseHash(text)
		switch {
		case p.format == 1 && hash.Program == "":
			return fmt.Errorf("%.80q is not a checksum; write %s and 64 hexadecimal digits", text, ProgramPrefix)
		case !ok:
			return fmt.Errorf("%.80q is not a checksum; write h1: and 44 characters of base64, or %s or %s and 64 hexadecimal digits", text, ArchivePrefix, ProgramPrefix)
		}
		if plugin.Platforms[platform], err = plugin.Platforms[platform].Merge(hash); err != nil {
			return fmt.Errorf("%s has another checksum for %s above; keep one", plugin.Name, platform)
		}
	}
	return nil
}
