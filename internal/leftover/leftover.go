// Package leftover knows the names that editors, package managers, browsers and people give to an
// old or an unfinished copy of a file.
package leftover

import "regexp"

var (
	// copied matches a backup, with any number or date after it, and a file manager's duplicate.
	copied = regexp.MustCompile(`(?i)(~|^#.*#|;[0-9a-f]{8}| \(\d+\)|( -)? copy( \d+| \(\d+\))?|` +
		`\.(bak|backup|bk|old|orig|rej|disabled|sw[a-p]|tmp|temp|part|partial|crdownload|` +
		`(dpkg|ucf|apk)-[a-z]+|distrib|(rpm|pac)(new|save|orig))([._-]?\d[\d._-]*)?)$`)
	// unfinished matches the endings that are also top-level domains.
	unfinished = regexp.MustCompile(`(?i)\.(new|download|save)(\.\d+)?$`)
	exe        = regexp.MustCompile(`(?i)\.exe$`)
)

// IsFile reports whether a file's name, without its directory, is that of a leftover.
func IsFile(name string) bool {
	name = exe.ReplaceAllString(name, "") // Windows puts the mark before the extension.
	return copied.MatchString(name) || unfinished.MatchString(name)
}

// IsDir is [IsFile] for a directory of a mirror, which may be named for a host such as example.new.
func IsDir(name string) bool { return copied.MatchString(name) }
