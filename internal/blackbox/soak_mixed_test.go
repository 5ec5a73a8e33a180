//go:build unix

package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// lockedWriter stalls for as long as its lock is held.
type lockedWriter struct{ sync.Mutex }

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.Lock()
	defer w.Unlock()
	return len(p), nil
}

// soaked is one of the two plugins of TestSoakMixed.
type soaked struct {
	name, other string
	client      probev1plugin.Probe
	plugin      *goplugin.Plugin
	starts      chan int
}

// TestSoakMixed runs two plugins that call each other through their host, under
// limits, while they are killed, frozen, terminated and reloaded and the logger stalls.
func TestSoakMixed(t *testing.T) {
	callers, faults := 12, 8
	if *fullSoak {
		callers, faults = 48, 40
	}
	r := newRig(t)
	r.ctx = t.Context()
	board, log := new(switchboard), new(lockedWriter)
	plugins := []*soaked{{name: "a", other: "b"}, {name: "b", other: "a"}}
	for _, s := range plugins {
		var err error
		s.starts = make(chan int, 10*faults)
		s.client, s.plugin, err = probev1plugin.LaunchProbe(r.ctx, self(), mode(""), quickRestart(10*faults), serving(board),
			goplugin.WithLogger(slog.New(slog.NewTextHandler(log, nil))), goplugin.WithMaxConcurrentCalls(4),
			goplugin.WithHealthCheck(100*time.Millisecond, 2*time.Second), goplugin.WithMemoryBudget(64<<20),
			goplugin.WithEventHandler(func(e goplugin.Event) {
				if e.Kind == started {
					s.starts <- e.PID
				}
			}))
		r.ok(err)
		defer s.plugin.Close()
		board.clients.Store(s.name, s.client)
	}
	warmUp := func() {
		for _, s := range plugins {
			r.do(s.client, through(s.other, &message{}))
		}
	}
	warmUp()
	heap, descriptors, goroutines := heapInUse(), countDescriptors(), runtime.NumGoroutine()

	var answered, failed atomic.Int64
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(r.ctx)
	defer running.Wait()
	defer stop()
	progress := make(chan struct{})
	for caller := range callers {
		running.Go(func() {
			for random := rand.New(rand.NewPCG(3, uint64(caller))); ctx.Err() == nil; {
				switch err := mixedCall(ctx, plugins[random.IntN(2)], random); {
				case err == nil:
					answered.Add(1)
					select {
					case progress <- struct{}{}:
					default:
					}
				case isCasualty(err) || ctx.Err() != nil:
					failed.Add(1)
				default:
					t.Errorf("an untyped error or a wrong answer: %v", err)
				}
			}
		})
	}
	random, mostHeap := rand.New(rand.NewPCG(4, 0)), heap
	for turn := range faults {
		for range 20 + random.IntN(200) {
			receive(r, progress)
		}
		func() {
			if random.IntN(3) == 0 {
				log.Lock()
				defer log.Unlock()
			}
			victim := plugins[random.IntN(2)]
			old := victim.plugin.PID()
			if turn%4 == 0 {
				r.ok(victim.plugin.Reload(r.ctx, self()))
			} else {
				_ = syscall.Kill(old, []syscall.Signal{1: syscall.SIGKILL, syscall.SIGTERM, syscall.SIGSTOP}[turn%4]) // On a busy machine a health check may have ended it.
			}
			for victim.plugin.PID() == old {
				receive(r, victim.starts)
			}
			mostHeap = max(mostHeap, heapInUse())
		}()
	}
	stop()
	running.Wait()

	// Fresh processes, used as the first ones were, must cost what those did.
	for _, s := range plugins {
		r.ok(s.plugin.Reload(r.ctx, self()))
	}
	warmUp()
	r.eventually("the counts are back where they began", func() error {
		if h, d, g := heapInUse(), countDescriptors(), runtime.NumGoroutine(); h > heap+2<<20 || d > descriptors || g > goroutines {
			return fmt.Errorf("%d bytes of heap, %d descriptors and %d goroutines, up from %d, %d and %d", h, d, g, heap, descriptors, goroutines)
		}
		return nil
	})
	below(r, "the largest heap", mostHeap, heap+128<<20)
	above(r, "the number of calls that a fault failed", failed.Load(), 0)
	t.Logf("%d calls answered, %d typed errors; a heap of %d KiB before, %d KiB at most and %d KiB after",
		answered.Load(), failed.Load(), heap>>10, mostHeap>>10, heapInUse()>>10)
}

func mixedCall(ctx context.Context, s *soaked, random *rand.Rand) error {
	want := &message{Number: random.Int64N(1000)}
	req := want
	switch random.IntN(8) {
	case 0:
		req = through(s.other, want)
	case 1:
		req = through(s.other, through(s.name, want))
	case 2:
		return errOf(s.client.Do(ctx, &message{Op: "stderr", Data: []byte("a line of the plugin's log\n"), Number: 200}))
	case 3:
		return readFromPlugin(ctx, s)
	case 4:
		brief, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(20))*time.Millisecond)
		defer cancel()
		if _, err := s.client.Do(brief, &message{Data: make([]byte, 256<<10)}); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return nil
	case 5:
		return exerciseClient(ctx, s.client)
	case 6:
		handle, lease, err := goplugin.ShareService(ctx, s.plugin, probev1plugin.BindProbe(newProbe()))
		if err != nil {
			return err
		}
		defer lease.Release()
		req = &message{Op: "use", Inner: want, Services: map[string]*gopluginpb.ServiceHandle{"it": handle}}
	}
	resp, err := s.client.Do(ctx, req)
	if err == nil && resp.GetNumber() != want.GetNumber() {
		return fmt.Errorf("got the number %d, want %d", resp.GetNumber(), want.GetNumber())
	}
	return err
}

// readFromPlugin reads a handle while the stream that brought it is open.
func readFromPlugin(ctx context.Context, s *soaked) error {
	return s.client.Both(ctx, from(&message{Op: "reader", Text: "data"}), func(resp *message) error {
		reader, err := goplugin.OpenReader(ctx, s.plugin, resp.GetInner().GetReaders()[0])
		if err != nil {
			return err
		}
		data, err := io.ReadAll(reader)
		if err == nil && string(data) != "data" {
			err = fmt.Errorf("read %q, want data", data)
		}
		return errors.Join(err, reader.Close())
	})
}

// isCasualty reports whether an error tells of a crash. The crash of a plugin further down a chain arrives as text.
func isCasualty(err error) bool {
	_, crashed := errors.AsType[*goplugin.CrashError](err)
	return crashed || errors.Is(err, goplugin.ErrInvalidHandle) || status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "crashed")
}
