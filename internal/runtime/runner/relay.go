package runner

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Relay is a launch that hashicorp/go-plugin's client has prepared. The runner starts the process
// and reads its handshake, and that client then connects.
type Relay struct {
	// Env has the protocol's variables, in place of those that the runner would set.
	Env []string
	// Dir is the absolute path of the directory in which the client listens. The caller removes it.
	Dir string
	// Confined is set by a runner that has a sandbox. The plugin's directory then lies within Dir,
	// which the plugin cannot reach.
	Confined bool
}

// confine leaves the other systems alone, where a sandbox enforces nothing.
func (r *Relay) confine() { r.Confined = runtime.GOOS == "linux" }

// pluginDir returns the directory for the plugin's sockets, and makes it if need be.
func (r *Relay) pluginDir() (string, error) {
	if !r.Confined {
		return r.Dir, nil
	}
	dir := filepath.Join(r.Dir, "p") // A socket's whole path has only about 100 bytes.
	return dir, os.Mkdir(dir, 0o700)
}

// environ relies on package exec, which keeps the last entry of each name.
func (r *Relay) environ(pluginDir string) []string {
	return append(slices.Clip(r.Env), handshake.EnvSocketDir+"="+pluginDir)
}
