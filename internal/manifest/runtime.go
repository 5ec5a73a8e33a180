package manifest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/goplugin/goplugin/internal/versions"
)

const (
	// maxShebang is the most of a script's first line that Linux reads.
	maxShebang = 256
	// versionTimeout bounds an interpreter's answer to --version.
	versionTimeout = 5 * time.Second
)

var (
	runtimePattern = regexp.MustCompile(`^([a-z][a-z0-9_-]*)\s*([<>=!~^\d].*)?$`)
	// askable matches the interpreters that may be run for their version. A package chooses the name.
	askable       = regexp.MustCompile(`^(python[\d.]*|node|deno|bun|ruby|perl|php)$`)
	shell         = regexp.MustCompile(`^(|ba|da|z)sh$`)
	versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)
)

func parseRuntime(text string) (name string, admits func(version string) bool, err error) {
	match := runtimePattern.FindStringSubmatch(text)
	if match == nil {
		return "", nil, fmt.Errorf(`%.80q is not a runtime; write one such as "python >= 3.11" or "node"`, text)
	}
	admits, err = versions.ParseConstraint(match[2])
	return match[1], admits, err
}

// CheckInterpreter returns an error if this machine lacks the interpreter that a script names, or
// has it in a version that the manifest excludes. The manifest may be nil. The script is not run.
func CheckInterpreter(ctx context.Context, program string, m *Manifest) error {
	interpreter := interpreterOf(program)
	if interpreter == "" {
		return nil
	}
	var runtime string
	if m != nil {
		runtime = m.Runtime
	}
	name, admits, _ := parseRuntime(runtime) // The manifest has been checked.
	if shell.MatchString(path.Base(interpreter)) && askable.MatchString(name) {
		// The script only starts the runtime. Many systems have Python under its longer name alone.
		interpreter = name
		if name == "python" {
			interpreter = "python3"
		}
	}
	found, err := exec.LookPath(interpreter)
	if err != nil {
		return fmt.Errorf("its interpreter, %.200q, is not installed, or is not in PATH", interpreter)
	}
	if runtime == "" {
		return nil
	}
	// Only what the user's own PATH offers is run, and never a file that the package points at.
	if inPath, _ := exec.LookPath(path.Base(found)); inPath != found || !askable.MatchString(path.Base(found)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	answer, _ := exec.CommandContext(ctx, found, "--version").Output() // With no answer, nothing is known.
	version := string(versionNumber.Find(answer))
	if version != "" && strings.HasPrefix(path.Base(found), name) && !admits(version) {
		return fmt.Errorf("it needs %s, but %s is version %s", runtime, found, version)
	}
	return nil
}

// interpreterOf returns the program that a script's first line names, or "" for any other file.
func interpreterOf(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // The file is only read.
	line, _ := bufio.NewReader(io.LimitReader(file, maxShebang)).ReadString('\n')
	command, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(command)
	if !isScript || len(words) == 0 {
		return ""
	}
	isProgram := func(word string) bool { return word[0] != '-' && !strings.Contains(word, "=") }
	if next := slices.IndexFunc(words[1:], isProgram); path.Base(words[0]) == "env" && next >= 0 {
		return words[1+next]
	}
	return words[0]
}
