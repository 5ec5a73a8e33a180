//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/process"
)

// What every plugin can read. /etc/ssl and /etc/pki are not listed whole, because they also hold private keys.
var (
	libraries = []string{"/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local/lib", "/etc/ld.so.cache", "/usr/share/nodejs"}
	loaders   = []string{"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"}
	trust     = []string{
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates",
		"/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted", "/etc/ca-certificates/extracted",
	}
	timeZones = []string{"/usr/share/zoneinfo", "/etc/localtime"}
	devices   = []string{"/dev/zero", "/dev/random", "/dev/urandom"}
	// resolver is added by Network, and tools by Subprocesses.
	resolver = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/services"}
	tools    = []string{"/usr/bin", "/bin", "/usr/local/bin", "/usr/libexec", "/etc/alternatives"}
)

// maxInterpreters is the kernel's limit on scripts that interpret scripts.
const maxInterpreters = 4

func (v *view) addSystem(p Policy) {
	var run access
	if p.Subprocesses {
		run = mayExecute
		v.addExisting(run, tools...)
	}
	v.addExisting(run, libraries...)
	v.addExisting(mayExecute, loaders...)
	v.addExisting(0, slices.Concat(trust, timeZones, devices)...)
	v.addExisting(mayWrite, os.DevNull)
	// The host's own variables are meant here. Those given to the plugin may come from its author.
	for _, variable := range process.TrustVariables() {
		for _, path := range filepath.SplitList(os.Getenv(variable)) {
			if filepath.IsAbs(path) {
				v.addExisting(0, path)
			}
		}
	}
	if p.Network {
		v.addExisting(0, resolver...)
	}
}

// addProgram adds a file that is to be run, and the interpreters that its #! line leads to.
func (v *view) addProgram(path string, env []string, depth int) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return process.ExplainExec(path, &os.PathError{Op: "exec", Path: path, Err: os.ErrPermission})
	}
	if _, err := v.add(path, mayExecute); err != nil {
		return fmt.Errorf("sandbox: %w", err)
	}
	if depth == maxInterpreters {
		return nil
	}
	for _, interpreter := range interpreters(process.Shebang(path), env) {
		if err := v.addInterpreter(interpreter, env, depth); err != nil {
			return err
		}
	}
	return nil
}

// addInterpreter takes a script's word for its interpreter only if the host would find that program by name, or has granted it.
func (v *view) addInterpreter(path string, env []string, depth int) error {
	resolved, _, err := v.resolve(path)
	if err != nil || !filepath.IsAbs(path) || !isProgram(path) {
		return nil //nolint:nilerr // The exec will fail, and is explained then.
	}
	// Dir drops ".." by its text while the kernel follows links first, so only a clean path says where the program is.
	switch dir := filepath.Dir(path); {
	case path == filepath.Clean(path) && (slices.Contains(tools, dir) || slices.Contains(filepath.SplitList(os.Getenv("PATH")), dir)):
		v.addLibraryOf(resolved)
	case !v.shows(resolved):
		return fmt.Errorf("sandbox: the script's interpreter, %s, is not in the host's PATH; add the directory that it is installed in to Read", path)
	}
	return v.addProgram(path, env, depth+1)
}

// addLibraryOf adds PREFIX/lib for an interpreter in PREFIX/bin, unless a link leads out of the prefix.
func (v *view) addLibraryOf(interpreter string) {
	bin := filepath.Dir(interpreter)
	prefix := filepath.Dir(bin)
	library := filepath.Join(prefix, "lib")
	if resolved, _, err := v.resolve(library); err == nil && filepath.Base(bin) == "bin" && within(resolved, prefix) {
		v.addExisting(0, library)
	}
}

func isProgram(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}

// interpreters returns the program of a #! line and, if that is env, the program that env will run.
func interpreters(words, env []string) []string {
	if len(words) == 0 || filepath.Base(words[0]) != "env" {
		return words[:min(1, len(words))]
	}
	i := slices.IndexFunc(words[1:], func(word string) bool { return word[0] != '-' && !strings.Contains(word, "=") })
	if i < 0 {
		return words[:1]
	}
	name := words[1+i]
	for _, dir := range filepath.SplitList(lookupEnv(env, "PATH")) {
		if path := filepath.Join(dir, name); !strings.Contains(name, "/") && isProgram(path) {
			return []string{words[0], path}
		}
	}
	return []string{words[0], name}
}

func lookupEnv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
