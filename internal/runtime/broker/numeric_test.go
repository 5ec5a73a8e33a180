package broker_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/broker"
)

// stream is one end of a broker stream in memory, which ends with ctx.
type stream struct {
	ctx     context.Context
	in, out chan proto.Message
}

func (s stream) SendMsg(m any) error {
	select {
	case s.out <- m.(proto.Message):
		return nil
	case <-s.ctx.Done():
		return io.EOF
	}
}

func (s stream) RecvMsg(m any) error {
	select {
	case sent := <-s.in:
		proto.Merge(m.(proto.Message), sent)
		return nil
	case <-s.ctx.Done():
		return io.EOF
	}
}

// join connects two brokers until the test ends.
func join(t *testing.T, a, b *broker.Numeric) {
	ctx, there, back := t.Context(), make(chan proto.Message), make(chan proto.Message)
	go func() { _ = a.Run(ctx, stream{ctx, back, there}) }()
	go func() { _ = b.Run(ctx, stream{ctx, there, back}) }()
}

func socket(path string) net.Addr { return &net.UnixAddr{Net: "unix", Name: path} }

func offer(t *testing.T, from *broker.Numeric, path string) uint32 {
	t.Helper()
	id, err := from.Offer(socket(path))
	if err != nil {
		t.Fatalf("offering %.20s: %v", path, err)
	}
	return id
}

// claim returns the offered address, or else the error, as text.
func claim(t *testing.T, by *broker.Numeric, id uint32) string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	offered, err := by.Claim(ctx, id)
	if err != nil {
		return err.Error()
	}
	return offered.GetNetwork() + ":" + offered.GetAddress()
}

const firstIsMissing = "broker id 1 was not offered, or was already dialled: context deadline exceeded"

func TestOffersAreClaimedOnceInAnyOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, plugin := broker.NewNumeric(), broker.NewNumeric()
		early := offer(t, host, "/early") // There is no stream yet.
		join(t, host, plugin)
		late, back := offer(t, host, "/late"), offer(t, plugin, "/back")
		equal(t, "the later offer", claim(t, plugin, late), "unix:/late")
		equal(t, "the earlier offer", claim(t, plugin, early), "unix:/early")
		equal(t, "the offer in the other direction", claim(t, host, back), "unix:/back")
		equal(t, "a second claim", claim(t, plugin, early), firstIsMissing)
	})
}

func TestClaimWaitsForItsOffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, plugin, claimed := broker.NewNumeric(), broker.NewNumeric(), make(chan string)
		join(t, host, plugin)
		go func() { claimed <- claim(t, plugin, 2) }()
		for _, path := range []string{"/one", "/two"} {
			synctest.Wait()
			offer(t, host, path)
		}
		equal(t, "the claim that came before its offer", <-claimed, "unix:/two")
	})
}

func TestFailEndsTheWaitButKeepsWhatHasArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, plugin, claimed := broker.NewNumeric(), broker.NewNumeric(), make(chan string)
		join(t, host, plugin)
		id, gone := offer(t, host, "/arrived"), errors.New("the host is gone")
		go func() { claimed <- claim(t, plugin, id+1) }()
		synctest.Wait()
		plugin.Fail(gone)
		equal(t, "the claim that was waiting", <-claimed, gone.Error())
		equal(t, "the offer that had arrived", claim(t, plugin, id), "unix:/arrived")
		_, err := plugin.Offer(socket("/late"))
		equal(t, "the error of a later offer", err, gone)
	})
}

func TestRunReturnsTheStreamsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		equal(t, "Run's error", broker.NewNumeric().Run(t.Context(), stream{ctx: ended}), io.EOF)
	})
}

func TestOffersAreBounded(t *testing.T) {
	const limit = 1024
	t.Run("unsent", func(t *testing.T) {
		host := broker.NewNumeric()
		for range limit {
			offer(t, host, "/socket")
		}
		if _, err := host.Offer(socket("/socket")); err == nil || !strings.Contains(err.Error(), "not reading") {
			t.Errorf("offer %d gave %v, want an error that says that the other side is not reading", limit+1, err)
		}
	})
	t.Run("unclaimed", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			host, plugin := broker.NewNumeric(), broker.NewNumeric()
			join(t, host, plugin)
			for range limit + 1 {
				offer(t, plugin, "/socket")
				synctest.Wait()
			}
			equal(t, "the oldest offer", claim(t, host, 1), firstIsMissing)
			equal(t, "the second oldest offer", claim(t, host, 2), "unix:/socket")
		})
	})
	t.Run("too long", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			host, plugin := broker.NewNumeric(), broker.NewNumeric()
			join(t, host, plugin)
			long, short := offer(t, plugin, strings.Repeat("x", 5000)), offer(t, plugin, "/short")
			equal(t, "the offer with a long address", claim(t, host, long), firstIsMissing)
			equal(t, "the offer after it", claim(t, host, short), "unix:/short")
		})
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestChosenNumberCanBeOfferedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, plugin := broker.NewNumeric(), broker.NewNumeric()
		join(t, host, plugin)
		if err := host.OfferAs(1, socket("/old")); err != nil {
			t.Fatal(err)
		}
		if err := host.OfferAs(1, socket("/twice")); err == nil {
			t.Error("a number that is taken was offered")
		}
		host.Withdraw(1)
		if err := host.OfferAs(1, socket("/new")); err != nil {
			t.Fatal(err)
		}
		if id := offer(t, host, "/counted"); id != 2 {
			t.Errorf("the next free number is %d, want 2", id)
		}
		synctest.Wait()
		if got := claim(t, plugin, 1); got != "unix:/new" {
			t.Errorf("claimed %s, want the later offer", got)
		}
	})
}
