//go:build unix

package transport_test

import (
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// shortDir is used in place of t.TempDir, whose paths can be too long for a socket.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "t")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func stat(t *testing.T, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	return info
}

func TestNewDirIsPrivateAndNew(t *testing.T) {
	parent := shortDir(t)
	t.Chdir(parent)
	for range 2 {
		dir, err := transport.NewDir(".")
		must(t, err)
		equal(t, "the absolute path of the directory's parent", filepath.Dir(dir), parent)
		equal(t, "the directory's mode", stat(t, dir).Mode(), fs.ModeDir|0o700)
	}
	made, err := filepath.Glob(transport.DirPrefix + "*")
	must(t, err)
	equal(t, "the directories with the prefix", len(made), 2)
}

func TestNewDirAvoidsParentsThatCannotHoldASocket(t *testing.T) {
	base, fallback := shortDir(t), shortDir(t)
	t.Setenv("TMPDIR", fallback)
	parents := []string{"", filepath.Join(base, "missing")}
	for _, name := range []string{strings.Repeat("long", 20), "a|b", "a\nb"} {
		must(t, os.Mkdir(filepath.Join(base, name), 0o700))
		parents = append(parents, filepath.Join(base, name))
	}
	for _, parent := range parents {
		dir, err := transport.NewDir(parent)
		must(t, err)
		equal(t, "the parent chosen in place of "+strconv.Quote(parent), filepath.Dir(dir), fallback)
	}
}

func TestListenDialAndListening(t *testing.T) {
	for network, place := range map[string]transport.Place{"unix": {Dir: shortDir(t)}, "tcp": {}} {
		t.Run(network, func(t *testing.T) {
			listener := listen(t, place)
			address := listener.Addr().String()
			equal(t, "the network", listener.Addr().Network(), network)
			conn, err := transport.Dial(t.Context(), network, address)
			must(t, err)
			must(t, conn.Close())
			equal(t, "Listening while the listener is open", transport.Listening(network, address), true)
			must(t, listener.Close())
			equal(t, "Listening after the listener has closed", transport.Listening(network, address), false)
		})
	}
}

func TestSocketOfAKilledProcessIsNotListening(t *testing.T) {
	listener := listen(t, transport.Place{Dir: shortDir(t)})
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	must(t, listener.Close())
	equal(t, "Listening on an abandoned socket file", transport.Listening("unix", listener.Addr().String()), false)
}

func TestPortRange(t *testing.T) {
	taken := listen(t, transport.Place{}).Addr().(*net.TCPAddr)
	equal(t, "the address that TCP listens on", taken.IP.String(), "127.0.0.1")
	_, err := transport.Place{MinPort: taken.Port, MaxPort: taken.Port}.Listen()
	wantError(t, "listening in a range that is full", err, "address already in use")

	last := min(taken.Port+100, 65535)
	if port := listen(t, transport.Place{MinPort: taken.Port, MaxPort: last}).Addr().(*net.TCPAddr).Port; port <= taken.Port || port > last {
		t.Errorf("the port is %d, want a port from %d to %d", port, taken.Port+1, last)
	}
}

func TestGroupMayUseTheSocket(t *testing.T) {
	group := os.Getgid()
	if os.Getuid() == 0 {
		group = 12345 // Only root can choose a group that it is not in, which shows that the group changes.
	}
	dir := shortDir(t)
	if err := transport.Share(dir, strconv.Itoa(group), 0o710); err != nil {
		t.Fatal(err)
	}
	socket := listen(t, transport.Place{Dir: dir, Group: strconv.Itoa(group)}).Addr().String()
	for path, mode := range map[string]fs.FileMode{dir: 0o710, socket: 0o660} {
		equal(t, "the permissions of "+path, stat(t, path).Mode().Perm(), mode)
		equal(t, "the group of "+path, int(stat(t, path).Sys().(*syscall.Stat_t).Gid), group)
	}
}

// The other side can write to the directory, so it can swap a new socket for a link before the socket's mode is set.
func TestLinkInASocketsPlaceIsNotFollowed(t *testing.T) {
	dir, outside := shortDir(t), shortDir(t)
	private := filepath.Join(outside, "private")
	must(t, os.WriteFile(private, nil, 0o600))
	before := stat(t, private)
	place := transport.Place{Dir: dir, Group: strconv.Itoa(os.Getgid())}
	if os.Getuid() == 0 {
		place.Group = "12345"
	}
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	var planter sync.WaitGroup
	defer planter.Wait()
	defer stop()
	planter.Go(func() {
		// Each step may fail, since sockets come and go meanwhile.
		for link := filepath.Join(outside, "link"); ctx.Err() == nil; {
			_ = os.Symlink(private, link)
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if entry.Type() == fs.ModeSocket {
					_ = os.Rename(link, filepath.Join(dir, entry.Name()))
				} else {
					_ = os.Remove(filepath.Join(dir, entry.Name()))
				}
			}
		}
	})
	for refusals := 0; refusals < 3; {
		if ctx.Err() != nil {
			t.Skipf("only %d links came in time to be refused", refusals)
		}
		if listener, err := place.Listen(); err == nil {
			must(t, listener.Close())
		} else if strings.Contains(err.Error(), "path escapes") {
			refusals++
		}
		after := stat(t, private)
		got, want := after.Sys().(*syscall.Stat_t).Gid, before.Sys().(*syscall.Stat_t).Gid
		if after.Mode() != before.Mode() || got != want {
			t.Fatalf("the link's target has the mode %v and the group %d, want %v and %d", after.Mode(), got, before.Mode(), want)
		}
	}
}

func TestUnknownGroupLeavesNoSocket(t *testing.T) {
	dir := shortDir(t)
	_, err := transport.Place{Dir: dir, Group: "no-such-group"}.Listen()
	wantError(t, "listening for an unknown group", err, "no-such-group")
	left, err := os.ReadDir(dir)
	must(t, err)
	equal(t, "the files left in the directory", len(left), 0)
}

func TestDialTakesOnlyLoopback(t *testing.T) {
	port := strconv.Itoa(listen(t, transport.Place{}).Addr().(*net.TCPAddr).Port)
	conn, err := transport.Dial(t.Context(), "tcp", "localhost:"+port)
	must(t, err)
	must(t, conn.Close())
	// Without the check, each of these would reach the test's own listener.
	for _, target := range [][2]string{{"tcp", "0.0.0.0:" + port}, {"tcp", ":" + port}, {"tcp4", "127.0.0.1:" + port}} {
		_, err := transport.Dial(t.Context(), target[0], target[1])
		wantError(t, "dialling "+target[0]+" "+target[1], err, "is not local")
	}
}
