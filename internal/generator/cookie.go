package generator

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	launch "github.com/goplugin/goplugin/internal/runtime/handshake"
)

var (
	variableName = regexp.MustCompile(`^[\pL\pN_.:/-]+$`)
	// systemVariable matches what a plugin's system or Go's runtime reads. A cookie would replace its value.
	systemVariable = regexp.MustCompile(`^(PATH|PATHEXT|HOME|USER|LOGNAME|USERPROFILE|(LOCAL)?APPDATA|PROGRAMDATA|TMPDIR|TEMP|TMP|TZ|LANG|LC_(ALL|CTYPE)|` +
		`SYSTEMROOT|SYSTEMDRIVE|WINDIR|COMSPEC|SSL_CERT_(FILE|DIR)|LD_(PRELOAD|LIBRARY_PATH)|GO(DEBUG|GC|MAXPROCS|MEMLIMIT|TRACEBACK|COVERDIR|RACE))$`)
)

func checkCookieKey(key string) error {
	// Windows ignores the case of a variable's name.
	switch upper := strings.ToUpper(key); {
	case !variableName.MatchString(key):
		return errors.New(`it names an environment variable, so use a name such as ACME_PLUGIN, with no quotes, spaces or "="`)
	case slices.Contains(append(launch.LaunchVariables(), attach.Env, attach.EnvTerraform, attach.EnvPulumi), upper):
		return errors.New("the launch protocol already uses that variable: choose another name")
	case systemVariable.MatchString(upper):
		return errors.New("the plugin needs that variable for its usual purpose: choose another name, such as ACME_PLUGIN")
	}
	return nil
}

// checkCookieValue refuses what would not match the cookie that the other side's author reads off a page and types.
func checkCookieValue(value string) error {
	switch {
	case value == "":
		return errors.New("it is the value of an environment variable, so use text that is not empty")
	case !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("it has a control character or an invisible one: retype it")
	case strings.Trim(value, quotes+" ") != value:
		return errors.New("the quotes or spaces at its ends would be part of the cookie: remove them")
	}
	return nil
}
