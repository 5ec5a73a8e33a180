//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/process"
)

// What every plugin can read. /etc/ssl and /etc/pki are not listed whole, because they also hold private keys.
var (
	// The last line has the places that links among the libraries lead to or through.
	libraries = []string{
		"/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local/lib", "/usr/local/lib64", "/etc/ld.so.cache",
		"/etc/alternatives", "/usr/share/nodejs", "/usr/share/javascript", "/etc/crypto-policies", "/usr/share/crypto-policies",
	}
	loaders = []string{"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"}
	trust   = []string{
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates",
		"/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted", "/etc/ca-certificates/extracted",
	}
	// tables are read by standard libraries, some of which fail for a file that exists and cannot be read.
	tables = []string{
		"/usr/share/zoneinfo", "/etc/localtime", "/etc/timezone", "/etc/mime.types", "/etc/os-release",
		"/etc/services", "/etc/protocols", "/sys/devices/system/cpu",
	}
	devices = []string{"/dev/zero", "/dev/random", "/dev/urandom"}
	// resolver is added by Network, and tools by Subprocesses.
	resolver = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/gai.conf"}
	tools    = []string{"/usr/bin", "/bin", "/usr/local/bin", "/usr/libexec"}
	// interpreterData is what an interpreter in PREFIX/bin keeps in PREFIX. All of share or etc
	// would be too much, since a prefix such as ~/.local has the user's own data there.
	interpreterData = []string{
		"lib", "lib64", "ssl/cacert.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
		"share/zoneinfo", "share/perl", "share/perl5", "share/ruby",
	}
	// ownResolver leads lookups to the supervisor. The last line keeps resolvers from trying the host's domain too.
	ownResolver = map[string]string{
		"/etc/hosts":       "127.0.0.1 localhost\n::1 localhost\n",
		"/etc/resolv.conf": "nameserver 127.0.0.1\nsearch .\n",
	}
)

// maxInterpreters is the kernel's limit on scripts that interpret scripts.
const maxInterpreters = 4

func (v *view) addSystem(p Policy) {
	var run access
	if p.Subprocesses {
		run = mayExecute
		v.addExisting(run, tools...)
		v.addExisting(0, "/usr/share/git-core")
	}
	v.addExisting(run, libraries...)
	v.addExisting(mayExecute, loaders...)
	v.addExisting(0, slices.Concat(trust, tables, devices)...)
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

// resolverFiles returns the sandbox's own files for resolvers. A file that the policy names itself
// stays the host's, and so does a file in a granted directory if no name is granted.
func (v *view) resolverFiles(hasNames bool) map[string]string {
	files := maps.Clone(ownResolver)
	maps.DeleteFunc(files, func(path, _ string) bool {
		_, named := v.entries[path]
		return named || v.links[path] != "" || v.shows(path) && !hasNames
	})
	return files
}

// addProgram adds a file that is to be run, and the interpreters that its #! line leads to.
func (v *view) addProgram(path string, env []string, depth int) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return process.ExplainExec(path, &os.PathError{Op: "exec", Path: path, Err: os.ErrPermission})
	}
	// The kernel hides the process of an unreadable program from the supervisor.
	if isProgram(path) && (info.Mode()&0o444 == 0 || unix.Access(path, unix.R_OK) != nil) {
		return fmt.Errorf("sandbox: %s can be run but not read; let the host's user read it", path)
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
	switch {
	case path == filepath.Clean(path) && isSearched(filepath.Dir(path)), v.isEnvironment(path, resolved):
		v.addDataOf(resolved)
	case !v.shows(resolved):
		return fmt.Errorf("sandbox: the script's interpreter, %s, is not in the host's PATH; add the directory that it is installed in to Read", path)
	}
	return v.addProgram(path, env, depth+1)
}

func isSearched(dir string) bool {
	return slices.Contains(tools, dir) || slices.Contains(filepath.SplitList(os.Getenv("PATH")), dir)
}

// isEnvironment recognises the interpreter of a granted virtual environment, which is a link to an
// installation elsewhere. The plugin's author may have made the link, so it must lead to a Python.
func (v *view) isEnvironment(path, resolved string) bool {
	dir, _, err := v.resolve(filepath.Dir(path))
	return err == nil && v.shows(dir) && isPython(resolved)
}

func isPython(path string) bool {
	name := strings.TrimRight(filepath.Base(path), "0123456789.t")
	return filepath.Base(filepath.Dir(path)) == "bin" && (name == "python" || name == "pypy")
}

// addDataOf adds what an interpreter in PREFIX/bin needs of PREFIX, unless a link leads out of the prefix.
func (v *view) addDataOf(interpreter string) {
	bin := filepath.Dir(interpreter)
	if filepath.Base(bin) != "bin" {
		return
	}
	prefix := filepath.Dir(bin)
	for _, name := range interpreterData {
		path := filepath.Join(prefix, name)
		if resolved, _, err := v.resolve(path); err == nil && within(resolved, prefix) {
			v.addExisting(0, path)
		}
	}
	if isPython(interpreter) {
		v.addExisting(0, "/etc/"+filepath.Base(interpreter)) // Debian's library has links to there.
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
