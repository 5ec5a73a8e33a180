package model

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/goplugin/goplugin/internal/gen/text"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	launch "github.com/goplugin/goplugin/internal/runtime/handshake"
)

var (
	variableName = regexp.MustCompile(`^[\pL\pN_.:/-]+$`)
	// systemVariable matches what a plugin's system or Go's runtime reads. A cookie would replace its value.
	systemVariable = regexp.MustCompile(`^(PATH|PATHEXT|HOME|USER|LOGNAME|USERPROFILE|(LOCAL)?APPDATA|PROGRAMDATA|TMPDIR|TEMP|TMP|TZ|LANG|LC_(ALL|CTYPE)|` +
		`SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|SSL_CERT_(FILE|DIR)|LD_(PRELOAD|LIBRARY_PATH)|GO(DEBUG|GC|MAXPROCS|MEMLIMIT|TRACEBACK|COVERDIR|RACE))$`)
)

// reservedVariables are those that some launch protocol gives a meaning.
func reservedVariables() []string {
	names := launch.LaunchVariables()
	for _, preset := range append(dialect.Presets(), "") {
		d, _ := dialect.ByPreset(preset)
		names = append(names, d.Traits().AttachVariables...)
	}
	return names
}

// CheckCookieKey refuses a name that cannot carry a cookie.
func CheckCookieKey(key string) error {
	// Windows ignores the case of a variable's name.
	switch upper := strings.ToUpper(key); {
	case !variableName.MatchString(key):
		return errors.New(`it names an environment variable, so use a name such as ACME_PLUGIN, with no quotes, spaces or "="`)
	case slices.Contains(reservedVariables(), upper):
		return errors.New("the launch protocol already uses that variable: choose another name")
	case systemVariable.MatchString(upper):
		return errors.New("the plugin needs that variable for its usual purpose: choose another name, such as ACME_PLUGIN")
	}
	return nil
}

// CheckCookieValue refuses characters that got into a cookie by accident. The other side's
// author would not type them, and then the two sides would never recognize each other.
func CheckCookieValue(value string) error {
	switch {
	case value == "":
		return errors.New("it is the value of an environment variable, so use text that is not empty")
	case text.Unquote(value) != value:
		return errors.New("the quotes, white space or invisible characters at its ends would be part of the cookie: remove them")
	case !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }):
		return errors.New("it has a control character or an invisible one: retype it")
	}
	return nil
}
