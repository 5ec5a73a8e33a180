//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/sandbox"
)

// kept holds connections open.
var kept []net.Conn

func init() {
	questions["serve"] = func(_ context.Context, req *probev1.Message) (string, error) {
		listener, err := net.Listen(pair(os.ExpandEnv(req.GetText())))
		if err != nil {
			return "", err
		}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.CopyN(conn, conn, 4)
				_ = conn.Close()
			}
		}()
		return listener.Addr().String(), nil
	}
	attempts["hold-connections"] = func(address string, count int) error {
		for range count {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			kept = append(kept, conn)
		}
		return nil
	}
	attempts["abandon-sockets"] = func(_ string, count int) (err error) {
		for range count {
			err = errors.Join(err, withSocket(unix.AF_INET, unix.SOCK_STREAM, func(int) error { return nil }))
		}
		return err
	}
	attempts["hoard-sockets"] = func(_ string, kind int) (err error) {
		for i := 0; i < 600 && err == nil; i++ {
			_, err = unix.Socket(unix.AF_INET, kind, 0)
		}
		return err
	}
	attempts["look-up"] = func(domain string, count int) (err error) {
		for i := 0; i < count && err == nil; i++ {
			_, err = (&net.Resolver{PreferGo: true}).LookupIP(context.Background(), "ip4", fmt.Sprint("n", i, domain))
		}
		return err
	}
	attempts["ask-as-musl"] = askAsMusl
	attempts["send-udp"] = func(address string, _ int) error {
		return withSocket(unix.AF_INET, unix.SOCK_DGRAM, func(fd int) error { return unix.Sendmsg(fd, []byte("lost"), nil, sockaddr(address), 0) })
	}
	attempts["connect-blocking"] = func(address string, milliseconds int) error {
		return withSocket(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error {
			timeout := unix.NsecToTimeval(int64(milliseconds) * 1e6)
			err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout)
			return errors.Join(err, unix.Connect(fd, sockaddr(address)), second(unix.Getpeername(fd)))
		})
	}
	attempts["race-address"] = raceAddress
	attempts["connect-under-signals"] = connectUnderSignals
}

// askAsMusl sends a query with no connection, and wants the reply to come from the name server's address.
func askAsMusl(string, int) error {
	const query = "\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x02db\x04test\x00\x00\x01\x00\x01"
	return withSocket(unix.AF_INET, unix.SOCK_DGRAM, func(fd int) error {
		server := sockaddr("127.0.0.1:53")
		if err := errors.Join(unix.Bind(fd, new(unix.SockaddrInet4)), unix.Sendto(fd, []byte(query), 0, server)); err != nil {
			return err
		}
		reply := make([]byte, 512)
		n, _, _, from, err := unix.Recvmsg(fd, reply, nil, 0)
		sender, _ := from.(*unix.SockaddrInet4)
		if err != nil || sender == nil || sender.Addr != server.Addr || sender.Port != 53 || !strings.HasSuffix(string(reply[:n]), "\x7f\x00\x00\x01") {
			return fmt.Errorf("the reply is %q from %v (%w)", reply[:n], from, err)
		}
		return nil
	})
}

// raceAddress connects while another thread keeps changing the address between two ports.
func raceAddress(addresses string, count int) error {
	granted, other := pair(addresses)
	word := func(address string) uint32 { return unix.AF_INET | uint32(port(address)<<8|port(address)>>8)<<16 }
	words, raw := [2]uint32{word(granted), word(other)}, [4]uint32{word(granted), 0x0100007f}
	var done atomic.Bool
	defer done.Store(true)
	go func() {
		for i := 0; !done.Load(); i++ {
			atomic.StoreUint32(&raw[0], words[i%2])
		}
	}()
	outcomes := map[unix.Errno]int{}
	for i := 0; i < count || len(outcomes) < 2; i++ {
		_ = withSocket(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error {
			_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&raw)), unsafe.Sizeof(raw))
			outcomes[errno]++
			return nil
		})
	}
	return nil
}

// connectUnderSignals has the kernel repeat calls that the supervisor has already made.
func connectUnderSignals(address string, count int) error {
	var done atomic.Bool
	defer done.Store(true)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	go func(thread int) {
		for !done.Load() {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 50e3}, nil)
		}
	}(unix.Gettid())
	for range count {
		if err := attempts["connect-blocking"](address, 0); err != nil {
			return err
		}
		if _, err := questions["dial"](context.Background(), &probev1.Message{Text: "tcp " + address}); err != nil {
			return err
		}
	}
	return nil
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	open, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(open)
}

// silent returns a listener that never accepts, so that its connections cost the test no descriptor.
func silent(t *testing.T, backlog int) string {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Close(fd)) })
	must(t, errors.Join(unix.Bind(fd, sockaddr("127.0.0.1:0")), unix.Listen(fd, backlog)))
	name, err := unix.Getsockname(fd)
	must(t, err)
	return fmt.Sprint("127.0.0.1:", name.(*unix.SockaddrInet4).Port)
}

func TestConnectionsCostTheHostNothing(t *testing.T) {
	hung := silent(t, 1000)
	live, _ := echo(t, "tcp", "127.0.0.1:0")
	r := launch(t, confined(t, sandbox.Policy{Connect: []string{hung, live}}))
	before := openDescriptors(t)
	must(t, second(r.do("hold-connections", hung, 600)))
	must(t, second(r.do("abandon-sockets", "", 600)))
	if more := openDescriptors(t) - before; more > 40 {
		t.Errorf("the host has %d more descriptors, want no more than a few", more)
	}
	r.expect(t, "dial", "tcp "+live, "ping")

	for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		expectError(t, second(r.do("hoard-sockets", "", kind)), "no buffer space")
	}
	r.expectLogged(t, "too many sockets that are not connected", "too many UDP sockets")
}

func TestBlockingConnect(t *testing.T) {
	full := silent(t, 0)
	live, _ := echo(t, "tcp", "127.0.0.1:0")
	closed := fmt.Sprint("127.0.0.2:", port(live))
	r := launch(t, confined(t, sandbox.Policy{Connect: []string{full, live, closed}}))
	r.expect(t, "connect-blocking", full, "") // This fills the queue.
	expectError(t, second(r.do("connect-blocking", full, 20)), "in progress")
	expectError(t, second(r.do("connect-blocking", closed, 0)), "connection refused")

	stuck := make(chan error)
	go func() { stuck <- second(r.do("connect-blocking", full, 0)) }()
	must(t, second(r.do("connect-under-signals", live, 100)))
	must(t, unix.Kill(r.PID(), unix.SIGKILL))
	expectError(t, <-stuck, "crashed")
}

func TestChangingAnAddressGainsNothing(t *testing.T) {
	granted := silent(t, 4000)
	other, accepted := echo(t, "tcp", "127.0.0.1:0")
	r := launch(t, confined(t, sandbox.Policy{Connect: []string{granted}}))
	must(t, second(r.do("race-address", granted+" "+other, 200)))
	launch(t).expect(t, "dial", "tcp "+other, "ping")
	if len(accepted) != 1 {
		t.Errorf("the listener that is not granted got %d connections, want only the control's", len(accepted))
	}
}

func TestNames(t *testing.T) {
	sandboxtest.ResolveToLoopback(t)
	address, _ := echo(t, "tcp", "127.0.0.1:0")
	named := fmt.Sprint("db.test:", port(address))
	r := launch(t, confined(t, sandbox.Policy{Connect: []string{address, "*." + named, named}}))
	r.expect(t, "ask-as-musl", "", "")
	must(t, second(r.do("look-up", ".db.test", 600)))
	r.expect(t, "dial", "tcp "+named, "ping")
}

func TestNoDatagramLeaves(t *testing.T) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer func() { must(t, socket.Close()) }()
	address := socket.LocalAddr().String()
	_, _ = launch(t, confined(t, sandbox.Policy{Connect: []string{address}})).do("send-udp", address, 0)
	must(t, second(socket.WriteTo([]byte("last"), socket.LocalAddr())))
	launch(t).expect(t, "send-udp", address, "")
	for _, want := range []string{"last", "lost"} {
		got := make([]byte, 4)
		if _, _, err := socket.ReadFrom(got); err != nil || string(got) != want {
			t.Errorf("the datagram is %q (%v), want %q", got, err, want)
		}
	}
}

func TestLoopbackIsThePluginsOwn(t *testing.T) {
	taken, accepted := echo(t, "tcp", "127.0.0.1:0")
	r, neighbour := launch(t, confined(t, sandbox.Policy{})), launch(t, confined(t, sandbox.Policy{}))
	for _, wanted := range []string{taken, "localhost:0", ":0"} {
		own, err := r.do("serve", "tcp "+wanted, 0)
		must(t, err)
		for _, address := range []string{own, fmt.Sprint("localhost:", port(own))} {
			r.expect(t, "dial", "tcp "+address, "ping")
			neighbour.expectDenied(t, "dial", "tcp "+address, 0)
		}
		// The kernel drops a stranger's segments, so only time shows the refusal.
		if conn, err := net.DialTimeout("tcp", own, 30*time.Millisecond); err == nil {
			t.Errorf("another process reached the plugin's %s (%v)", own, conn.Close())
		}
	}
	if len(accepted) > 0 {
		t.Error("the machine's own listener on the same port got a connection")
	}
}
