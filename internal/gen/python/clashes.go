package python

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// standardModules has the standard library's public modules, from Python 3.11 to 3.14.
var standardModules = strings.Fields(`
	abc aifc annotationlib antigravity argparse array ast asynchat asyncio asyncore atexit audioop base64 bdb
	binascii bisect builtins bz2 calendar cgi cgitb chunk cmath cmd code codecs codeop collections colorsys
	compileall compression concurrent configparser contextlib contextvars copy copyreg cProfile crypt csv ctypes
	curses dataclasses datetime dbm decimal difflib dis distutils doctest email encodings ensurepip enum errno
	faulthandler fcntl filecmp fileinput fnmatch fractions ftplib functools gc genericpath getopt getpass gettext
	glob graphlib grp gzip hashlib heapq hmac html http idlelib imaplib imghdr imp importlib inspect io ipaddress
	itertools json keyword lib2to3 linecache locale logging lzma mailbox mailcap marshal math mimetypes mmap
	modulefinder msilib msvcrt multiprocessing netrc nis nntplib nt ntpath nturl2path numbers opcode operator
	optparse os ossaudiodev pathlib pdb pickle pickletools pipes pkgutil platform plistlib poplib posix posixpath
	pprint profile pstats pty pwd py_compile pyclbr pydoc pydoc_data pyexpat queue quopri random re readline
	reprlib resource rlcompleter runpy sched secrets select selectors shelve shlex shutil signal site smtpd smtplib
	sndhdr socket socketserver spwd sqlite3 sre_compile sre_constants sre_parse ssl stat statistics string
	stringprep struct subprocess sunau symtable sys sysconfig syslog tabnanny tarfile telnetlib tempfile termios
	test textwrap this threading time timeit tkinter token tokenize tomllib trace traceback tracemalloc tty turtle
	turtledemo types typing unicodedata unittest urllib uu uuid venv warnings wave weakref webbrowser winreg
	winsound wsgiref xdrlib xml xmlrpc zipapp zipfile zipimport zlib zoneinfo
`)

// libraries has the packages that the runtime is or needs. Package google takes any directory in.
var libraries = []string{"cffi", "cryptography", "goplugin", "grpc", "pycparser", "typing_extensions"}

// Clashes returns a warning for each top directory of the .proto files from which Python could not
// import. protoc writes no __init__.py, so any module of the same name wins over the directory.
//
// A clash is not an error, since a plugin need not import all that is generated for its project.
// No generator is told where its output goes, so scripts are looked for in workDir.
func Clashes(protos []string, workDir fs.FS) []string {
	var warnings []string
	seen := make(map[string]bool)
	for _, proto := range protos {
		top, _, nested := strings.Cut(stemOf(proto), ".")
		// The runtime brings the code for its own files.
		if !nested || seen[top] || strings.HasPrefix(proto, "goplugin/v1/") {
			continue
		}
		seen[top] = true
		problem := clash(top, workDir)
		if problem != "" {
			warnings = append(warnings, plaintext.Line(proto+": Python cannot import its code, since "+problem))
		}
	}
	return warnings
}

// clash says what hides the directory top, and how to mend that. It returns "" if nothing does.
func clash(top string, workDir fs.FS) string {
	move := fmt.Sprintf("move %s/ into a directory with a name of your own, as in acme/%[1]s/", top)
	if slices.Contains(standardModules, top) {
		return fmt.Sprintf("the standard library has a module %s: %s", top, move)
	}
	if slices.Contains(libraries, top) {
		return fmt.Sprintf("%s is a library that a plugin needs: %s", top, move)
	}
	script := findScript(top, workDir)
	if script != "" {
		return fmt.Sprintf("%s hides the directory %s/ beside it: rename the script, as to %[2]s_plugin.py", script, top)
	}
	return ""
}

// findScript looks in workDir itself, and beside earlier output in the directories just below.
func findScript(name string, workDir fs.FS) string {
	if exists(workDir, name+".py") {
		return name + ".py"
	}
	entries, _ := fs.ReadDir(workDir, ".") // What cannot be read only goes without a warning.
	for _, entry := range entries {
		output := path.Join(entry.Name(), name)
		if exists(workDir, output+".py") && exists(workDir, output) {
			return output + ".py"
		}
	}
	return ""
}

func exists(dir fs.FS, name string) bool {
	_, err := fs.Stat(dir, name)
	return err == nil
}
