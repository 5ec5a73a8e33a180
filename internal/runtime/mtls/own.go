package mtls

import (
	"os"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// OwnIdentity returns the identity with which this process serves as a plugin.
var OwnIdentity = sync.OnceValues(NewIdentity)

// Making the identity is the slowest step of a plugin's start. If the host has asked for TLS, that
// step begins here, while the program's other packages are still being initialised on one core.
func init() {
	if os.Getenv(handshake.EnvClientCert) != "" {
		go func() { _, _ = OwnIdentity() }() // The plugin gets the error when it asks.
	}
}
