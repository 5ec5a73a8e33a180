package conform

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// mistakeTime is how long a plugin gets to exit when it should not.
const mistakeTime = 250 * time.Millisecond

// terminate sends SIGTERM, and returns the context of the plugin's call to Stopping. It is nil if
// the plugin made none.
func (c *checker) terminate(ctx context.Context, g *guest) context.Context {
	select {
	case <-g.Done(): // Its process id may be another's by now.
		return nil
	default:
		sendSIGTERM(g.PID())
	}
	select {
	case call := <-g.host.stopping:
		return call
	case <-g.Done():
	case <-time.After(c.Timeout):
	case <-ctx.Done():
	}
	return nil
}

func (c *checker) checkStopping(ctx context.Context) Result {
	const fix = "On SIGTERM, call " + wire.MethodStopping + " at the address in the host's Hello, keep serving until it replies, and then exit with status 0."
	g := c.greeted
	call := c.terminate(ctx, g)
	if refusal := g.host.refusal.Load(); call == nil && refusal != nil {
		return fail("Dial the host with the certificate of the handshake as the client's.", "the host had to refuse its call: %v", *refusal)
	} else if call == nil {
		return warn(fix, "after SIGTERM it did not tell its host, so a call that is on its way can fail")
	}
	c.callsBack = true
	err := c.ping(ctx, g.conn)
	// A plugin with a short grace period may rightly have stopped waiting.
	if deadline, limited := call.Deadline(); err != nil && (!limited || time.Until(deadline) > mistakeTime) {
		return fail(fix, "it stopped serving before the host had replied: %s", describe(err))
	}
	close(g.host.proceed)
	switch {
	case !g.ends(ctx, c.Timeout):
		return fail(fix, "it was still running %v after the host's reply", c.Timeout)
	case g.Exit().Code != 0:
		return warn("Exit with status 0. If a shutdown hook needs a real host, this is no fault.", "it ended with %s", g.Ending())
	}
	return pass("after SIGTERM it tells its host, serves until the reply, and exits cleanly")
}

func (c *checker) checkCallbacks(ctx context.Context) Result {
	const fix = "When dialling the host, trust only the certificate in " + handshake.EnvClientCert + "."
	impostor, err := mtls.NewIdentity()
	if err != nil {
		return skip(err.Error())
	}
	g, err := c.admit(ctx, c.usual(), impostor)
	if err != nil {
		return pass("refuses a host with another certificate, in Hello") // A plugin may connect before it answers.
	}
	defer g.close()
	if c.terminate(ctx, g) != nil {
		return fail(fix, "it called a host that has another certificate")
	}
	return pass("calls its host over mutual TLS, and refuses one with another certificate")
}

func (c *checker) checkLifeline(ctx context.Context) Result {
	const fix = handshake.EnvLifeline + " is DESCRIPTOR:INODE. If that descriptor has that inode, read it, and exit at its end. Otherwise leave it alone."
	switch ended, err := c.endsWithPipe(ctx, true, c.Timeout); {
	case err != nil:
		return fail(fix, "given one, it failed with %s", describe(err))
	case !ended:
		return warn(fix, "it was still running %v after its lifeline closed, so only a signal ends it with its host", c.Timeout)
	}
	if ended, err := c.endsWithPipe(ctx, false, mistakeTime); err != nil || ended {
		return fail(fix, "it took a pipe with another inode for its lifeline")
	}
	return pass("exits when it closes, and ignores another pipe")
}

// endsWithPipe names a pipe as a process's lifeline, closes the pipe, and reports whether the
// process then ends. Unless genuine is set, the inode is wrong, as in a variable that a foreign
// host has passed on.
func (c *checker) endsWithPipe(ctx context.Context, genuine bool, within time.Duration) (bool, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return false, err
	}
	defer func() { _, _ = r.Close(), w.Close() }() // Nothing was written.
	inode, err := inodeOf(r)
	if err != nil {
		return false, err
	}
	if !genuine {
		inode++
	}
	o := c.usual()
	o.lifeline, o.env = r, []string{fmt.Sprint(handshake.EnvLifeline, "=3:", inode)}
	g, err := c.admit(ctx, o, c.host)
	if err != nil {
		return false, err
	}
	defer g.close()
	close(g.host.proceed)
	if err := w.Close(); err != nil {
		return false, err
	}
	return g.ends(ctx, within), nil
}
