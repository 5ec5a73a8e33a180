package hashicorp_test

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"strconv"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/hashicorp"
)

// brokered returns a stub for a server that the plugin offers through the broker.
func brokered(t *testing.T, p *running) *probe {
	t.Helper()
	stub := dispense(t, p)
	id := must(strconv.Atoi(must(stub.do("offer", ""))(t)))(t)
	return &probe{stub.broker, rpc.NewClient(must(stub.broker.Dial(uint32(id)))(t))}
}

func TestReloadWaitsForABrokeredConnection(t *testing.T) {
	started := make(chan int, 2)
	p := launch(t, goplugin.WithEventHandler(func(e goplugin.Event) {
		if e.Kind == goplugin.EventStarted {
			started <- e.PID
		}
	}))
	old, sub := strconv.Itoa(<-started), brokered(t, p)
	reloaded, path := make(chan error, 1), self(t)
	go func() { reloaded <- p.Reload(t.Context(), path) }()
	<-started
	equal(t, "the process that answers", must(sub.do("slow", ""))(t), old)
	check(t, sub.client.Close())
	check(t, <-reloaded)
	p.log.await(t, old+" stopped reloaded")
}

func TestKeptConnectionDoesNotKeepItsProcess(t *testing.T) {
	for _, bound := range []goplugin.LaunchOption{
		goplugin.WithDrainTimeout(time.Millisecond), goplugin.WithGracePeriod(time.Millisecond),
	} {
		p := launchUnclosed(t, bound)
		t.Cleanup(func() { _ = p.Close() }) // On a loaded machine, the exit may outlast a short grace period.
		old := strconv.Itoa(p.PID())
		must(dispense(t, p).withCallback("keep", "", shout))(t)
		check(t, p.Reload(t.Context(), self(t)))
		p.log.await(t, old+" stopped reloaded")
	}

	p := launch(t)
	must(dispense(t, p).withCallback("keep", "", shout))(t)
	check(t, p.Close())
}

func TestCrashDuringABrokeredCall(t *testing.T) {
	p := launch(t)
	pid := strconv.Itoa(p.PID())
	_, err := brokered(t, p).do("crash", "boom")
	fails(t, err, io.ErrUnexpectedEOF)
	p.log.await(t, pid+" crashed")
}

func TestCallbackHasNoNesting(t *testing.T) {
	set := openSet(t, 1)
	other := must(set.Get(t.Context(), "b"))(t)
	p := must(set.Get(t.Context(), "a"))(t)
	stub := dispense(t, p)
	pid := must(stub.withCallback("call back", "", func(string) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := hashicorp.Dispense[*probe](ctx, other, "probe"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a wait for room", err)
		}
		return stub.do("pid", "")
	}))(t)
	equal(t, "the process of the stub at hand", pid, strconv.Itoa(p.PID()))
}
