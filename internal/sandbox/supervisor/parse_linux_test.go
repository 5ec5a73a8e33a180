//go:build linux && (amd64 || arm64)

package supervisor

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// FuzzArguments reads the input as each kind of argument that a plugin controls.
func FuzzArguments(f *testing.F) {
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		f.Add(address{family: family, ip: netip.MustParseAddrPort("192.0.2.1:80")}.encode(), uint16(0))
	}
	for _, text := range []string{
		"\x01\x00/run/socket\x00", "\x01\x00\x00abstract", "/proc/self/fd/3//a", "/dev/shm/..", "self/task/1/stat", "self/net/tcp",
		"   0: 0100007F:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 1234 1",
	} {
		f.Add([]byte(text), uint16(smallestPage-3))
	}
	f.Fuzz(func(t *testing.T, raw []byte, offset uint16) {
		checkAddress(t, raw)
		checkText(t, raw, uint64(offset))
		text := string(raw)
		if fd, rest, ok := ownDescriptor(text); ok && (fd < 0 || strings.HasPrefix(rest, "/")) {
			t.Errorf("the path gave the descriptor %d and the rest %q", fd, rest)
		}
		s := Supervisor{config: Config{SharedMemory: os.Stdin, Access: func(string) Access { return Access{} }}}
		if name, ok := s.sharedName(text); ok && filepath.Dir(filepath.Join("/dir", name)) != "/dir" {
			t.Errorf("the name %q leads out of its directory", name)
		}
		if match := procEntry().FindStringSubmatch(text); match != nil && strings.Contains(text, "..") {
			t.Errorf("the entry %q leads out of its process", match[2])
		}
		if entry, ok := parseTCPSocket(text); ok && !entry.local.IsValid() {
			t.Errorf("the line gave %+v", entry)
		}
	})
}

// checkAddress wants the address that is checked to be the address that is used.
func checkAddress(t *testing.T, raw []byte) {
	parsed, err := parseAddress(raw)
	if err != nil || parsed.family != unix.AF_INET && parsed.family != unix.AF_INET6 {
		if parsed.ip.IsValid() || strings.Contains(parsed.path, "\x00") {
			t.Errorf("an address that is not of the Internet gave %+v", parsed)
		}
		return
	}
	var used netip.AddrPort
	switch to := parsed.sockaddr().(type) {
	case *unix.SockaddrInet4:
		used = netip.AddrPortFrom(netip.AddrFrom4(to.Addr), uint16(to.Port))
	case *unix.SockaddrInet6:
		used = netip.AddrPortFrom(netip.AddrFrom16(to.Addr).Unmap(), uint16(to.Port))
	}
	if again, err := parseAddress(parsed.encode()); used != parsed.ip || again != parsed || !bytes.Equal(parsed.encode()[:4], raw[:4]) {
		t.Errorf("%+v is used as %v, and reads back as %+v (%v)", parsed, used, again, err)
	}
}

// checkText puts the input in memory that ends with the page on which the string ends.
func checkText(t *testing.T, raw []byte, start uint64) {
	want, _, _ := bytes.Cut(raw, []byte{0})
	memory := make([]byte, (int(start)+len(want))/smallestPage*smallestPage+smallestPage)
	copy(memory[start:], raw)
	got, err := readText(start, func(address uint64, size int) ([]byte, error) {
		if size <= 0 || int(address)+size > len(memory) {
			return nil, unix.EFAULT
		}
		return memory[address:][:size], nil
	})
	if fits := len(want) < unix.PathMax; fits && got != string(want) || fits != (err == nil) {
		t.Errorf("the text is %q (%v), want %q", got, err, want)
	}
}

// FuzzWalk compares the supervisor's way along a path with the kernel's.
func FuzzWalk(f *testing.F) {
	top := f.TempDir()
	errs := []error{os.MkdirAll(top+"/a/b", 0o700), os.WriteFile(top+"/a/f", nil, 0o600)}
	for link, target := range map[string]string{"l": "a/b", "a/u": "..", "a/b/r": "/a/f", "a/d": "missing", "o": "o", "s": "/a/"} {
		errs = append(errs, os.Symlink(target, top+"/"+link))
	}
	root, err := unix.Open(top, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err := errors.Join(append(errs, err)...); err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { closeFD(root) })
	for _, path := range []string{"l/../f", "/l/r", "l/r/", "a/u/l/", "a/d", "o", "s//b/.", "a/f/..", "//", "s"} {
		f.Add(path, true)
		f.Add(path, false)
	}
	f.Fuzz(func(t *testing.T, path string, follow bool) {
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
		if !follow {
			how.Flags |= unix.O_NOFOLLOW
		}
		want, wantErr := unix.Openat2(root, path, &how)
		if wantErr == nil {
			defer closeFD(want)
		}
		// The top of this tree is not a real root, at which ".." would stay.
		how.Resolve = unix.RESOLVE_BENEATH
		beneath, beneathErr := unix.Openat2(root, path, &how)
		if beneathErr == nil {
			closeFD(beneath)
		}
		escapes := errors.Is(beneathErr, unix.EXDEV) && (strings.Contains(path, "..") || strings.Contains(path, "u"))
		unsure := errors.Is(wantErr, unix.ENOSYS) || errors.Is(wantErr, unix.EAGAIN) || errors.Is(beneathErr, unix.EAGAIN)
		if escapes || unsure || path == "" || len(path) >= unix.PathMax || strings.Contains(path, "\x00") {
			return
		}
		got, err := walk(root, root, path, follow)
		if err == nil {
			defer closeFD(got)
		}
		if !errors.Is(err, wantErr) || err == nil && locate(got) != locate(want) {
			t.Errorf("the walk reached %q (%v), and the kernel %q (%v)", locate(got), err, locate(want), wantErr)
		}
	})
}

func TestFilesThatRuntimesTryAreRoutine(t *testing.T) {
	for path, want := range map[string]bool{
		"/etc/ssl/openssl.cnf": true, "/opt/pyca/cryptography/openssl/openssl.cnf": true, "/etc/ssl/my-openssl.cnf": false,
	} {
		if got := isRoutine(path); got != want {
			t.Errorf("isRoutine(%q) = %t, want %t", path, got, want)
		}
	}
}
