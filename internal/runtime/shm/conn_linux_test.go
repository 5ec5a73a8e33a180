//go:build linux && !goplugin_portable && (!arm || arm.7) && !mips && !mipsle

package shm

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func socketPair(tb testing.TB) (a, b *net.UnixConn) {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	open := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "socket")
		defer func() { _ = file.Close() }()
		conn := must(net.FileConn(file)).(*net.UnixConn)
		tb.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	return open(fds[0]), open(fds[1])
}

// exchange runs both parts. The host's talk goes through edit, as if TLS carried it.
func exchange(tb testing.TB, budget *memory.Budget, edit func(io.ReadWriter) io.ReadWriter) (host, plugin *Conn) {
	hostRaw, pluginRaw := socketPair(tb)
	var both sync.WaitGroup
	both.Go(func() { host = must(Offer(edit(hostRaw), hostRaw, budget, 0)) })
	both.Go(func() { plugin = must(Accept(pluginRaw, pluginRaw)) })
	both.Wait()
	for _, conn := range []*Conn{host, plugin} {
		if conn != nil {
			tb.Cleanup(func() { _ = conn.Close() })
		}
	}
	return host, plugin
}

func unedited(secure io.ReadWriter) io.ReadWriter { return secure }

func connect(tb testing.TB) (host, plugin *Conn) {
	return exchange(tb, memory.NewBudget(1<<30), unedited)
}

func TestRandomMessagesArriveWhole(t *testing.T) {
	host, plugin := connect(t)
	random, source := rand.New(rand.NewPCG(1, 2)), make([]byte, 3*slots*slotSize)
	must(rand.NewChaCha8([32]byte{}).Read(source))
	sizes := make([]int, 2000)
	for i := range sizes {
		if sizes[i] = 1 + random.IntN(100); i%20 == 0 {
			sizes[i] = (1+random.IntN(2*slots))*slotSize + random.IntN(3) - 1
		}
	}
	var echo sync.WaitGroup
	defer echo.Wait()
	echo.Go(func() {
		for _, size := range sizes {
			message := make([]byte, size)
			must(io.ReadFull(plugin, message))
			must(plugin.Write(message))
		}
	})
	for _, size := range sizes {
		sent, got := source[random.IntN(slotSize):][:size], make([]byte, size)
		host.BeginCall(t.Context())
		must(host.Write(sent))
		if must(io.ReadFull(host, got)); !bytes.Equal(got, sent) {
			t.Errorf("a message of %d bytes came back changed", size)
		}
	}
}

// awaitSleep returns once a side has stopped spinning, and waits for its bell.
func awaitSleep(c *Conn) {
	for c.own.sleeping.Load() == 0 {
		yield()
	}
}

func TestHowAWaitEnds(t *testing.T) {
	read := func(c *Conn) error { _, err := c.Read(make([]byte, 1)); return err }
	write := func(c *Conn) error { _, err := c.Write(make([]byte, RegionSize)); return err }
	for _, test := range []struct {
		name string
		wait func(*Conn) error
		end  func(host, plugin *Conn)
		want error
	}{
		{"a read is interrupted", read, func(host, _ *Conn) { host.InterruptReads() }, os.ErrDeadlineExceeded},
		{"a write is interrupted", write, func(host, _ *Conn) { host.Interrupt() }, os.ErrDeadlineExceeded},
		{"the other side goes", read, func(_, plugin *Conn) { _ = plugin.Close() }, io.EOF},
		{"a write outlasts the interruption of reads", write, func(host, plugin *Conn) {
			host.InterruptReads()
			must(io.ReadFull(plugin, make([]byte, RegionSize)))
		}, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			host, plugin := connect(t)
			host.BeginCall(t.Context())
			host.BeginCall(t.Context()) // Even a side that is eager must come to rest.
			result := make(chan error)
			go func() { result <- test.wait(host) }()
			awaitSleep(host)
			test.end(host, plugin)
			if err := <-result; !errors.Is(err, test.want) {
				t.Errorf("the wait ended with %v, want %v", err, test.want)
			}
		})
	}
}

func TestEndOfACallsContextInterruptsIt(t *testing.T) {
	host, plugin := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	host.BeginCall(ctx)
	result := make(chan error)
	go func() { _, err := io.Copy(io.Discard, host); result <- err }()
	awaitSleep(host)
	cancel()
	var flood sync.WaitGroup
	defer flood.Wait()
	flood.Go(func() {
		for err := error(nil); err == nil; { // Even a side that never stops writing cannot keep the call going.
			_, err = plugin.Write([]byte("more"))
		}
	})
	if err := <-result; !errors.Is(err, os.ErrDeadlineExceeded) || host.EndCall() {
		t.Errorf("the read ended with %v, want an interruption that ends the region's use", err)
	}
	_ = host.Close()
}

func TestLastWordsOfAPluginArrive(t *testing.T) {
	host, plugin := connect(t)
	must(plugin.Write([]byte("last")))
	_ = plugin.Close()
	if got, err := io.ReadAll(host); string(got) != "last" || err != nil {
		t.Errorf("read %q and the error %v, want the last write", got, err)
	}
}

func TestWriteToASideThatHasGoneFails(t *testing.T) {
	host, plugin := connect(t)
	_ = plugin.Close()
	if _, err := host.Write([]byte("request")); !errors.Is(err, unix.EPIPE) {
		t.Errorf("the write gave %v, want EPIPE", err)
	}
}

func TestFreedPagesDoNotPassForData(t *testing.T) {
	budget := memory.NewBudget(1 << 30)
	host, plugin := exchange(t, budget, unedited)
	must(host.Write([]byte("request")))
	must(plugin.Read(make([]byte, 1)))
	if budget.Used() != RegionSize {
		t.Errorf("an open region takes %d bytes of the budget, want %d", budget.Used(), RegionSize)
	}
	_ = host.Close()
	if n, err := plugin.Read(make([]byte, 6)); n != 0 || !errors.Is(err, io.EOF) || budget.Used() != 0 {
		t.Errorf("read %d bytes and the error %v, with %d bytes of the budget in use; want only io.EOF", n, err, budget.Used())
	}
}

func TestRegionCannotChangeItsSize(t *testing.T) {
	file, region, err := createRegion()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { unmapRegion(region); _ = file.Close() }()
	for _, size := range []int64{0, RegionSize - 1, RegionSize + 1} {
		if err := file.Truncate(size); !errors.Is(err, unix.EPERM) {
			t.Errorf("a change of size to %d gave %v, want EPERM", size, err)
		}
	}
	unsealed := must(unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))
	defer func() { _ = unix.Close(unsealed) }()
	if err := unix.Ftruncate(unsealed, RegionSize); err != nil {
		t.Fatal(err)
	}
	if _, err := mapRegion(unsealed); err == nil {
		t.Error("a region with no seals was mapped")
	}
}

// flipping changes the first byte of each read or write of a size.
type flipping struct {
	io.ReadWriter
	size int
}

func (f flipping) Read(p []byte) (int, error) {
	n, err := f.ReadWriter.Read(p)
	if n == f.size {
		p[0] ^= 1
	}
	return n, err
}

func (f flipping) Write(p []byte) (int, error) {
	if p = bytes.Clone(p); len(p) == f.size {
		p[0] ^= 1
	}
	return f.ReadWriter.Write(p)
}

func TestRelayGetsNoRegion(t *testing.T) {
	for name, size := range map[string]int{"another process holds the socket": 4, "the region is another": tokenSize} {
		budget := memory.NewBudget(1 << 30)
		host, plugin := exchange(t, budget, func(secure io.ReadWriter) io.ReadWriter { return flipping{secure, size} })
		if host != nil || plugin != nil || budget.Used() != 0 {
			t.Errorf("%s: the host has a region: %t, and the plugin: %t, with %d bytes of the budget in use", name, host != nil, plugin != nil, budget.Used())
		}
	}
}

// FuzzScribbler has a plugin write what the input says into the region, again and again, while the host uses it.
func FuzzScribbler(f *testing.F) {
	// The input is pairs of a place and a value. Places count bytes through the starts of the six lines of words, the plugin's first.
	const labels, consumed, flags, hosts = 0, 32, 64, 96
	f.Add([]byte{labels + 4, 1, labels, 9})
	f.Add([]byte{labels + 4, 1, labels + 2, 1, labels, 1})
	f.Add([]byte{labels + 4, 200, consumed, 200})
	f.Add([]byte{flags, 1, flags + 4, 1, consumed, 4, labels + 4, 1, labels + 3, 0xff, hosts + flags, 0, hosts, 7, 255, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		host, plugin := connect(t)
		all := unsafe.Slice((*byte)(unsafe.Pointer(plugin.others.words)), 6*lineSize)
		var both sync.WaitGroup
		both.Go(func() {
			defer host.Interrupt()
			for turn := range 20 {
				for i := 0; i+1 < len(script); i += 2 {
					if all[(int(script[i])/32+3)%6*lineSize+int(script[i])%32] = script[i+1] + byte(turn/10); script[i] == 255 {
						discardPages(plugin.own.data)
					}
					_ = plugin.bell.ring()
				}
				yield()
			}
		})
		both.Go(func() {
			guarded := bytes.Repeat([]byte{0xaa}, 2*slotSize)
			for range 100 {
				host.BeginCall(t.Context())
				_, writeErr := host.Write(guarded[:1+len(script)*1000%slotSize])
				n, readErr := host.Read(guarded)
				if n > slotSize || n == 0 && readErr == nil {
					t.Errorf("a read gave %d bytes and the error %v, which no slot can hold", n, readErr)
				}
				for _, err := range []error{writeErr, readErr} {
					if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
						t.Errorf("an error is %v, want one for corruption, the end or the interruption", err)
					}
				}
			}
		})
		stuck := time.AfterFunc(time.Minute, func() { panic("the host is stuck although it was interrupted") })
		defer stuck.Stop()
		both.Wait()
	})
}
