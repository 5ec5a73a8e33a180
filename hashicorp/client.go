package hashicorp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// lastOutput bounds the wait for what a process had printed into its connection before it ended.
const lastOutput = time.Second

// client is go-plugin's net/rpc client for one process. It implements [conn.NetRPC].
type client struct {
	parts
	link    *conn.Link
	socket  *socket
	plugins plugin.PluginSet
	output  [2]*outputStream
	// awaitOutput keeps a crash and Close from each spending the time limit.
	awaitOutput sync.Once
	// dismissed is set when the host begins to close the plugin.
	dismissed atomic.Bool
	// open counts the stubs that have a stream.
	open atomic.Int64

	mu    sync.Mutex
	stubs map[string]*stub
}

func connect(link *conn.Link, secured net.Conn, output *logs.Output, plugins plugin.PluginSet) (conn.NetRPC, error) {
	c := &client{link: link, socket: newSocket(secured, link.MarkLost), plugins: plugins, stubs: map[string]*stub{}}
	theirs, err := plugin.NewRPCClient(c.socket, plugins)
	if err != nil {
		return nil, cmp.Or(c.socket.failure(), err)
	}
	c.parts, err = partsOf(theirs)
	if err != nil {
		return nil, err
	}
	c.output = [2]*outputStream{newOutputStream(output.Stdout()), newOutputStream(output.Stderr())}
	err = errors.Join(theirs.SyncStreams(c.output[0], c.output[1]), c.Ping())
	if err != nil {
		err = cmp.Or(c.socket.failure(), err)
		c.Close()
		return nil, err
	}
	return c, nil
}

// HasBrokered implements [conn.NetRPC].
func (c *client) HasBrokered() bool { return c.dispensedStreams() > int(c.open.Load()) }

// Dismiss implements [conn.NetRPC].
func (c *client) Dismiss() {
	c.dismissed.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.stubs {
		s.reservations.end()
	}
}

// AwaitOutput implements [conn.NetRPC].
func (c *client) AwaitOutput() {
	c.awaitOutput.Do(func() {
		for _, stream := range c.output {
			stream.Hurry()
		}
		for _, stream := range c.output {
			wait.For(stream.copied, lastOutput)
		}
	})
}

// Close implements [conn.NetRPC]. The process has ended, so its output is about to end too.
func (c *client) Close() {
	c.Dismiss()
	c.AwaitOutput()
	_ = c.broker.Close() // It closes the connection, and cannot fail.
}

// begin counts a call in. Once the plugin is being closed, only a callback could still need a call.
func (c *client) begin(method string) (end func(error), _ error) {
	if c.dismissed.Load() && !c.HasBrokered() {
		return nil, cmp.Or(c.link.Err(), fault.Closed(c.link.Other()))
	}
	finish, err := c.link.BeginCarried(method)
	if err != nil {
		return nil, err
	}
	c.socket.calls.Add(1)
	return func(err error) {
		c.socket.calls.Add(-1)
		finish(err)
	}, nil
}

// stub returns the process's stub of a name, and makes it at the first request.
func (c *client) stub(ctx context.Context, name string) (*stub, error) {
	if c.plugins[name] == nil {
		return nil, fmt.Errorf("the set of plugins has only %q", slices.Sorted(maps.Keys(c.plugins)))
	}
	c.mu.Lock()
	s := c.stubs[name]
	if s == nil {
		s = &stub{client: c, name: name, made: make(chan struct{})}
		c.stubs[name] = s
		if c.dismissed.Load() {
			s.reservations.end()
		}
		go s.make() // Neither the plugin nor the host's Client method heeds a context.
	}
	c.mu.Unlock()
	select {
	case <-s.made:
		return s, plaintext.Error(s.check())
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// forget lets the next request try again to make a stub that the host never got.
func (c *client) forget(s *stub) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.stubs, s.name)
}

// outputStream takes what a plugin sends in place of its stdout or its stderr.
type outputStream struct {
	*logs.Stream
	copied chan struct{}
}

func newOutputStream(to *logs.Stream) *outputStream {
	return &outputStream{Stream: to, copied: make(chan struct{})}
}

// ReadFrom is called by the [io.Copy] in go-plugin, which has no other way to report a stream's end.
func (s *outputStream) ReadFrom(r io.Reader) (int64, error) {
	defer close(s.copied)
	n, _ := io.Copy(s.Stream, r) // A broken connection is reported as the end of the process.
	return n, s.Close()
}
