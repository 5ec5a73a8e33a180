package process

import (
	"crypto/fips140"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Environ returns what a child inherits: by default, only what a program needs to find its tools,
// files and locale and to follow the host's cryptographic policy, and nothing likely to be secret.
func Environ(all bool) []string {
	launch := handshake.LaunchVariables()
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		if runtime.GOOS == "windows" {
			name = strings.ToUpper(name)
		}
		return slices.Contains(launch, name) || !all && !allowed(name)
	})
}

// TrustVariables lists the variables that name the files of a cryptographic policy: the trust
// roots, for the usual libraries of each language, and OpenSSL's settings.
func TrustVariables() []string {
	return []string{
		"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "OPENSSL_CONF", "OPENSSL_MODULES",
	}
}

func allowed(name string) bool {
	switch name {
	case "PATH", "HOME", "USER", "LOGNAME", "TMPDIR",
		"XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
		"LANG", "LANGUAGE", "TZ", "TZDIR", "ZONEINFO",
		// These turn FIPS mode on in OpenSSL, in GnuTLS, and in Red Hat's and Microsoft's builds of Go.
		"OPENSSL_FIPS", "OPENSSL_FORCE_FIPS_MODE", "GNUTLS_FORCE_FIPS_MODE", "GOLANG_FIPS", "GOFIPS",
		"GOTRACEBACK", "GOCOVERDIR", "GORACE",
		"SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP",
		"USERNAME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA":
		return true
	}
	return strings.HasPrefix(name, "LC_") || slices.Contains(TrustVariables(), name)
}

// fipsEnforced is read once, since a goroutine can suspend the enforcement for itself.
var fipsEnforced = fips140.Enforced()

// withFIPS adds the host's FIPS mode, which may come from its build and not from its environment.
// The mode goes in front of any other settings, so that a command which sets fips140 itself wins.
func withFIPS(env []string) []string {
	if !fips140.Enabled() {
		return env
	}
	entry := "GODEBUG=fips140=on"
	if fipsEnforced {
		entry = "GODEBUG=fips140=only"
	}
	for _, other := range slices.Backward(env) {
		if settings, ok := strings.CutPrefix(other, "GODEBUG="); ok {
			entry += "," + settings
			break
		}
	}
	return append(slices.Clip(env), entry) // Package exec keeps the last entry of each name.
}
