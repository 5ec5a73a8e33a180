package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Env lists files of [Details], separated as PATH is. People paste the details themselves into
// it by mistake, and those hold a private key, so no error here may quote the variable's whole value.
const Env = "GOPLUGIN_ATTACH"

// ErrNotListed means that a variable has no entry for the plugin.
var ErrNotListed = errors.New("not listed")

// holdsDetails finds [Details], or the part that has their private key, even after a shell has
// removed the quotes. Every plugin asks about its own name, so most texts compile no pattern.
func holdsDetails(text string) bool {
	if !strings.ContainsAny(text, "{:") {
		return false
	}
	return regexp.MustCompile(`\{\W*goplugin_attach|host_key\W*:`).MatchString(text)
}

// CheckNotDetails refuses [Details] in the variable of another program, before an error about its syntax could quote their key.
func CheckNotDetails(value string) error {
	if holdsDetails(value) {
		return errors.New("it holds goplugin's attach details; set it to what the plugin printed for this variable")
	}
	return nil
}

// InPlaceOfPath reports whether a path is really [Details], which no error or log may quote.
func InPlaceOfPath(path string) bool { return holdsDetails(path) && !exists(path) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// FromFiles finds a plugin in the value of [Env], by its whole name: store_v1 and store_v2 may run side by side.
func FromFiles(value, name string) (Details, error) {
	name = string([]rune(name)) // JSON has made the same repair to a name that is not UTF-8.
	var unreadable []error
	var others []string
	for i, file := range filepath.SplitList(value) {
		if file == "" {
			continue // GOPLUGIN_ATTACH=$GOPLUGIN_ATTACH:file leaves an empty entry if the variable was unset.
		}
		text, err := os.ReadFile(file)
		if err != nil {
			unreadable = append(unreadable, explainUnreadable(i, file, err))
			continue
		}
		details, err := Decode(string(text))
		switch {
		case err != nil:
			unreadable = append(unreadable, fmt.Errorf("%s: %w", file, err))
		case strings.TrimSuffix(details.Name, ".exe") == name:
			return details, nil
		default:
			others = append(others, details.Name)
		}
	}
	switch {
	case len(unreadable) == 0:
		return Details{}, fmt.Errorf("%w: the running plugins are named %q", ErrNotListed, others)
	case holdsDetails(value):
		return Details{}, errors.New("it holds attach details, where it should name their file; write them to a file that only you can read, and set it to that path")
	}
	return Details{}, errors.Join(unreadable...)
}

// explainUnreadable quotes an entry of [Env] only if the entry is too short to be a key, or is an absolute path.
func explainUnreadable(index int, file string, err error) error {
	const longestQuoted = 40
	bare := strings.Trim(file, " \t\r\n\"'")
	if info, statErr := os.Stat(file); statErr == nil && info.IsDir() {
		return fmt.Errorf("%s is a directory; set the variable to the file that the plugin printed", file)
	}
	switch {
	case bare != file && (exists(bare) || filepath.IsAbs(bare)):
		return fmt.Errorf("entry %d has quotes or white space around the path %s; remove them", index+1, bare)
	case len(file) > longestQuoted && !filepath.IsAbs(file):
		return fmt.Errorf("entry %d is not a readable file (%w), and is not shown in case it is a secret; set it to the path that the plugin printed", index+1, errors.Unwrap(err))
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; run the host as the user who started the plugin", err)
	}
	return fmt.Errorf("%w; that plugin has probably stopped, so start it again or unset the variable", err)
}
