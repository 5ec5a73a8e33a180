package transport

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/goplugin/goplugin/internal/runtime/private"
)

// maxDirLength leaves room for a socket's name within the shortest limit on a
// socket path, which is 103 bytes on macOS.
const maxDirLength = 80

// DirPrefix starts the name of every directory that [NewDir] makes.
const DirPrefix = "goplugin"

// NewDir makes a private directory for sockets, under the first of parent, the
// temporary directory and /tmp that can hold one.
func NewDir(parent string) (string, error) {
	var errs []error
	for _, base := range candidates(parent) {
		base, err := filepath.Abs(base)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		dir := filepath.Join(base, DirPrefix+randomName())
		// A bar or a newline would break the handshake line. Windows falls back to TCP.
		if runtime.GOOS != "windows" && (len(dir) > maxDirLength || strings.ContainsAny(dir, "|\r\n")) {
			errs = append(errs, fmt.Errorf("%s cannot be part of a socket path", base))
			continue
		}
		if !utf8.ValidString(dir) { // Addresses travel in protobuf's strings and in JSON.
			errs = append(errs, fmt.Errorf("%q is not UTF-8", base))
			continue
		}
		err = makePrivateDir(dir)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		return dir, nil
	}
	return "", fmt.Errorf("no directory can hold a socket; set %s to a short, writable path: %w",
		tempVariable(), errors.Join(errs...))
}

// tempVariable returns the name of the variable that [os.TempDir] reads first.
func tempVariable() string {
	if runtime.GOOS == "windows" {
		return "TMP"
	}
	return "TMPDIR"
}

// candidates lists the directories to try. A path goes last if it has a character with a meaning in
// a list of paths or in a URL, which is the form in which gRPC's other languages take a socket's
// address.
func candidates(parent string) []string {
	var plain, awkward []string
	for _, base := range []string{parent, os.TempDir(), "/tmp"} {
		if runtime.GOOS != "windows" && strings.ContainsAny(base, ":%?#") {
			awkward = append(awkward, base)
		} else if base != "" {
			plain = append(plain, base)
		}
	}
	return append(plain, awkward...)
}

// makePrivateDir makes a directory that only this user can use, whatever the umask.
func makePrivateDir(dir string) error {
	err := private.Mkdir(dir)
	if err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o700 != 0o700 {
		err = os.Chmod(dir, info.Mode()|0o700)
	}
	if err != nil {
		return errors.Join(err, os.Remove(dir))
	}
	return nil
}

// Unmask lets a socket's owner connect to it, which a umask such as 0277 would prevent.
func Unmask(socket string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	info, err := os.Lstat(socket)
	if err != nil || info.Mode().Type() != fs.ModeSocket || info.Mode()&0o600 == 0o600 {
		return err
	}
	return chmodWithin(socket, info.Mode().Perm()|0o600)
}

// chmodWithin follows no link out of the path's directory. The other side can write to the
// directory of sockets, and could plant one.
func chmodWithin(path string, mode fs.FileMode) error {
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Chmod(filepath.Base(path), mode), dir.Close())
}

// NewReachableDir is [NewDir] for a plugin that may run as another user. It passes
// over a temporary directory that only its owner can enter, as many systems give each user.
func NewReachableDir() (string, error) {
	dir, err := filepath.EvalSymlinks(os.TempDir())
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if err == nil && info.Mode().Perm()&0o001 == 0 {
			return NewDir("/tmp")
		}
	}
	return NewDir("")
}

// IsOwnDir reports whether a path has the form of one from [NewDir].
func IsOwnDir(dir string) bool {
	random, ok := strings.CutPrefix(filepath.Base(dir), DirPrefix)
	return ok && filepath.IsAbs(dir) && len(random) == nameLength && strings.Trim(random, nameAlphabet) == ""
}

// RemoveSockets removes a directory whose name came from outside, as in stored attach
// details. It removes only what a host puts there, and leaves a directory that holds anything else.
func RemoveSockets(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() || !IsOwnDir(dir) {
		return nil //nolint:nilerr // There is nothing of ours to remove.
	}
	entries, err := os.ReadDir(dir)
	if err != nil || slices.ContainsFunc(entries, isForeign) {
		return err
	}
	for _, entry := range entries {
		_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // A failure shows when the directory is removed.
	}
	err = os.Remove(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// isForeign is false for sockets, for the named pipes of a plugin's output, and for the directory
// of a pinned program's copy.
func isForeign(entry fs.DirEntry) bool {
	number, ok := strings.CutPrefix(entry.Name(), "program")
	if ok && entry.IsDir() {
		return number == "" || strings.Trim(number, "0123456789") != ""
	}
	return entry.Type()&(fs.ModeSocket|fs.ModeNamedPipe) == 0
}

// GroupDirMode lets a group make sockets in a directory. The sticky bit keeps its members from
// replacing each other's.
const GroupDirMode = 0o770 | fs.ModeSticky

// Share gives a socket or its directory to a group, a name or a number, with the given mode.
func Share(path, group string, mode fs.FileMode) error { return share(path, group, mode, os.Chmod) }

func share(path, group string, mode fs.FileMode, chmod func(string, fs.FileMode) error) error {
	gid, err := LookUpGroup(group)
	if err == nil {
		err = os.Lchown(path, -1, gid)
	}
	if err == nil {
		err = chmod(path, mode)
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("give the socket to group %s, of which this user must be a member: %w", group, err)
	} else if err != nil {
		return fmt.Errorf("give the socket to group %s: %w", group, err)
	}
	return nil
}

// LookUpGroup returns the id of a group, given its name or its number.
func LookUpGroup(name string) (int, error) {
	gid, err := strconv.Atoi(name)
	if err == nil && gid >= 0 {
		return gid, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(group.Gid)
}
