package process

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/goplugin/goplugin/internal/plaintext"
)

var errCRLF = errors.New("the script's first line ends in a carriage return; save the file with Unix line endings (LF, not CRLF)")

// check finds the faults that the system would report obscurely, or only after the start.
func (a *attempt) check() error {
	for i, arg := range a.cmd.Args {
		if i > 0 && strings.Contains(arg, "\x00") {
			return fmt.Errorf("argument %d contains a NUL byte, which no program can be given", i)
		}
	}
	for _, entry := range a.cmd.Env {
		if strings.Contains(entry, "\x00") {
			return fmt.Errorf("the environment variable %q contains a NUL byte, which no program can be given", variableName(entry))
		}
	}
	if err := checkWorkDir(a.cmd.Dir); err != nil && !hasOwnRoot(a.cmd.SysProcAttr) {
		return err
	}
	// The system would start env, which would look for a program whose name ends in the carriage return.
	if words, crlf := shebang(readHead(a.Path)); crlf && len(words) == 2 && strings.HasSuffix(words[0], "/env") {
		return errCRLF
	}
	return nil
}

func checkWorkDir(dir string) error {
	if dir == "" {
		return nil
	}
	// Looking up "." within the directory needs the same rights as entering it.
	_, err := os.Stat(dir + string(os.PathSeparator) + ".")
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("the working directory %q cannot be entered: %w", dir, pathErr.Err)
	}
	return err
}

// variableName leaves out the value, which may be a secret.
func variableName(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name[:min(len(name), 100)]
}

// explain says why the command could not be started.
func (a *attempt) explain(err error) error {
	uid, hasUser := otherUser(a.cmd.SysProcAttr)
	switch {
	case errors.Is(err, syscall.E2BIG):
		return fmt.Errorf("the arguments and the environment are too large for the system; %s: %w", describeSize(a.cmd.Args, a.cmd.Env), err)
	case errors.Is(err, syscall.EPERM) && a.Customize != nil:
		return fmt.Errorf("the host lacks the privilege for what %s set in SysProcAttr, such as another user or a namespace: %w", hookName, err)
	case errors.Is(err, syscall.EPERM):
		return fmt.Errorf("the system's security policy forbids starting the file: %w", err)
	case errors.Is(err, syscall.EACCES) && hasUser:
		return fmt.Errorf("user %d must be able to run %s, and to enter the directories above it, the working directory and the temporary directory: %w", uid, a.program, err)
	case a.wrapped():
		return fmt.Errorf("the wrapper %s: %w", a.program, explain(a.program, err))
	}
	return explain(a.program, err)
}

func describeSize(args, env []string) string {
	total, longest, name := 0, 0, ""
	for i, entry := range slices.Concat(args, env) {
		total += len(entry)
		if len(entry) <= longest {
			continue
		}
		longest, name = len(entry), fmt.Sprint("argument ", i)
		if i >= len(args) {
			name = "the variable " + variableName(entry)
		}
	}
	return fmt.Sprintf("they have %d bytes, and the longest is %s, with %d", total, name, longest)
}

// explainLimit names the limit behind an error, which any step of a start can run into.
func explainLimit(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EMFILE:
		return fmt.Errorf("the host has reached its limit on open files; raise RLIMIT_NOFILE (ulimit -n): %w", err)
	case syscall.EAGAIN:
		return fmt.Errorf("a limit on processes has been reached; raise RLIMIT_NPROC (ulimit -u) or the container's pids limit: %w", err)
	case syscall.EFBIG:
		return fmt.Errorf("the file is larger than the host may write; raise RLIMIT_FSIZE (ulimit -f), or run the file in place: %w", err)
	}
	return err
}

// ExplainExec says why the file at path could not be run, for a caller that ran the file by other means than [Start].
func ExplainExec(path string, err error) error { return explain(path, err) }

// Shebang returns the words of a script's #! line, and nil for any other file.
func Shebang(path string) []string {
	words, _ := shebang(readHead(path))
	return words
}

// explain says why a file could not be run, which the system's own errors blur.
func explain(path string, err error) error {
	info, statErr := os.Stat(path)
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
		return fmt.Errorf("the file does not exist: %w", statErr)
	case statErr != nil:
		return statErr
	case info.IsDir():
		return fmt.Errorf("%s is a directory; give the path of the executable: %w", path, err)
	}
	if cause := explainForSystem(path, err); cause != nil {
		return cause
	}
	switch {
	case errors.Is(err, syscall.ETXTBSY):
		return fmt.Errorf("the file is open for writing; wait until it has been written and closed: %w", err)
	case errors.Is(err, fs.ErrPermission):
		if words, _ := shebang(readHead(path)); len(words) > 0 && isExecutable(path) && !isExecutable(words[0]) {
			return fmt.Errorf("the script's interpreter, %s, is not executable: %w", plaintext.Line(words[0]), err)
		}
		return fmt.Errorf("the file is not executable; run chmod +x on it, or check that its file system is not mounted noexec: %w", err)
	case isWrongFormat(err):
		return fmt.Errorf("the file is not a program for %s/%s; %s: %w", runtime.GOOS, runtime.GOARCH, formatAdvice(readHead(path)), err)
	case errors.Is(err, fs.ErrNotExist):
		return explainMissing(readHead(path), err)
	}
	return err
}

func formatAdvice(head []byte) string {
	switch {
	case len(head) == 0:
		return "it is empty or unreadable, so install it again"
	case runtime.GOOS == "windows": // No first line makes a script a program there.
	case bytes.HasPrefix(head, []byte("\xef\xbb\xbf#!")):
		return "a byte order mark (BOM) comes before its #! line, so save it as UTF-8 without one"
	case bytes.HasPrefix(head, []byte("#!")):
		return "its #! line must be short, and name an interpreter for this system"
	case !bytes.Contains(head, []byte{0}) && utf8.Valid(head[:bytes.LastIndexByte(head, '\n')+1]):
		return "if it is a script, its very first line must be a shebang, such as #!/bin/sh"
	}
	return "build it for this system and architecture"
}

// explainMissing covers a file that exists, although the system says that it does not.
func explainMissing(head []byte, err error) error {
	switch words, crlf := shebang(head); {
	case crlf && len(words) == 1:
		return fmt.Errorf("%w: %w", errCRLF, err)
	case len(words) > 0:
		return fmt.Errorf("the file exists, but its interpreter, %s, does not; install it, or correct the #! line: %w",
			plaintext.Line(words[0]), err)
	}
	return fmt.Errorf("the file exists, but its dynamic loader does not; build it for this system's C library, or statically: %w", err)
}

// readHead returns the start of a regular file, and nil for anything that cannot be read.
func readHead(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer closeAll(file)
	head, _ := io.ReadAll(io.LimitReader(file, 512)) // Whatever was read will do.
	return head
}

// shebang returns the words of a script's #! line, and whether that line ends in CRLF.
func shebang(head []byte) (words []string, crlf bool) {
	line, _, _ := strings.Cut(string(head), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	if !isScript {
		return nil, false
	}
	return strings.Fields(line), strings.HasSuffix(line, "\r")
}
