package process

import (
	"os"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Environ returns what a child inherits: by default, only what a program needs
// to find its tools, files, locale and trust roots, and nothing likely to be secret.
func Environ(all bool) []string {
	launch := handshake.LaunchVariables()
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(launch, name) || !all && !allowed(strings.ToUpper(name))
	})
}

func allowed(name string) bool {
	switch name {
	case "PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "SSL_CERT_FILE", "SSL_CERT_DIR",
		"GOTRACEBACK", "GOCOVERDIR", "GORACE",
		"SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP",
		"USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA":
		return true
	}
	return strings.HasPrefix(name, "LC_")
}
