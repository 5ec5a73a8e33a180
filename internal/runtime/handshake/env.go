// Package handshake holds the part of the launch protocol that comes before
// gRPC: the variables that a host sets and the line that a plugin prints.
package handshake

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// Variables of hashicorp/go-plugin's protocol.
const (
	EnvVersions    = "PLUGIN_PROTOCOL_VERSIONS"
	EnvClientCert  = "PLUGIN_CLIENT_CERT"
	EnvSocketDir   = "PLUGIN_UNIX_SOCKET_DIR"
	EnvSocketGroup = "PLUGIN_UNIX_SOCKET_GROUP"
	EnvMinPort     = "PLUGIN_MIN_PORT"
	EnvMaxPort     = "PLUGIN_MAX_PORT"
	EnvMultiplex   = "PLUGIN_MULTIPLEX_GRPC"
)

// Variables that only goplugin reads.
const (
	// EnvHost is set to a [HostToken] by a host that will call Hello.
	EnvHost = "GOPLUGIN_HOST"
	// EnvLifeline names a pipe that closes when the host dies.
	EnvLifeline = "GOPLUGIN_LIFELINE"
	// EnvMaxMessage is the host's message limit in bytes.
	EnvMaxMessage = "GOPLUGIN_MAX_MESSAGE_SIZE"
	// EnvLogLevel is the lowest level that the host logs, as the integer of a slog.Level.
	EnvLogLevel = "GOPLUGIN_LOG_LEVEL"
	// EnvDescribe makes a plugin print a [Description] and exit.
	EnvDescribe = "GOPLUGIN_DESCRIBE"
	// EnvDebug makes a plugin wait for a host to attach.
	EnvDebug = "GOPLUGIN_DEBUG"
)

// LaunchVariables lists the variables that describe a single launch. A plugin's own children must not inherit them.
func LaunchVariables() []string {
	return []string{
		EnvVersions, EnvClientCert, EnvSocketDir, EnvSocketGroup, EnvMinPort, EnvMaxPort,
		EnvMultiplex, EnvHost, EnvLifeline, EnvMaxMessage, EnvLogLevel, EnvDescribe, EnvDebug,
	}
}

// HostToken returns the value of [EnvHost] for a launch, from the launch's [EnvClientCert]
// and its Pulumi engine's address. A plugin that is not built with goplugin passes
// EnvHost on to any plugins that it launches. The token then no longer matches, so those
// plugins do not mistake their parent for a goplugin host.
func HostToken(clientCert, engine string) string {
	sum := sha256.Sum256([]byte(clientCert + engine))
	return hex.EncodeToString(sum[:8])
}

// WrongHost is the start of the message that a plugin prints when the host sends the wrong cookie.
const WrongHost = "This plugin was built for another host"

// IsWrongHost reports whether a plugin's output says that it refused the cookie.
func IsWrongHost(output string) bool {
	// The second string is part of hashicorp/go-plugin's notice.
	return strings.Contains(output, WrongHost) || strings.Contains(output, "This binary is a plugin")
}

// FormatVersions returns a comma-separated list.
func FormatVersions(versions []int) string {
	parts := make([]string, len(versions))
	for i, v := range versions {
		parts[i] = strconv.Itoa(v)
	}
	return strings.Join(parts, ",")
}

// ParseVersions reads a comma-separated list, skipping what is not a number.
func ParseVersions(list string) []int {
	var versions []int
	for part := range strings.SplitSeq(list, ",") {
		if v, err := strconv.Atoi(strings.TrimSpace(part)); err == nil {
			versions = append(versions, v)
		}
	}
	return versions
}

// Negotiate returns the highest shared version. If there is none, it returns false and
// the lowest served version. A plugin announces that version so that the host can report the mismatch.
func Negotiate(served, offered []int) (version int, shared bool) {
	for _, v := range slices.Backward(slices.Sorted(slices.Values(served))) {
		if slices.Contains(offered, v) {
			return v, true
		}
		version = v
	}
	return version, false
}
