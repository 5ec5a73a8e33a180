package hashicorp

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// stub is what the host's [plugin.Plugin] has made for one process. It is also the codec of that
// value's [rpc.Client]: net/rpc's own encoding, with each call shown to the supervisor.
type stub struct {
	client       *client
	name         string
	reservations reservations

	// made is closed once value or err is set.
	made  chan struct{}
	value any
	err   error

	stream  net.Conn
	buffer  *bufio.Writer
	encoder *gob.Encoder
	decoder *gob.Decoder
	// answering ends the call whose response is being read. It is nil for a response to no call.
	answering func(error)
	// remoteErr is the error in that response.
	remoteErr error

	mu sync.Mutex
	// calls has the function that ends each call in flight, by the call's number.
	calls map[uint64]func(error)
	// broken is the error that ended the reading of responses.
	broken error
	// ended says why the stream was closed.
	ended error
}

func (s *stub) make() {
	defer close(s.made)
	s.stream, s.err = s.client.openStub(s.name)
	if s.err != nil {
		s.client.forget(s)
		return
	}
	s.client.open.Add(1)
	s.buffer, s.calls = bufio.NewWriter(s.stream), map[uint64]func(error){}
	s.encoder, s.decoder = gob.NewEncoder(s.buffer), gob.NewDecoder(s.stream)
	stubs := s.client.plugins[s.name]
	s.err = fmt.Errorf("the Client method of %T failed: %w", stubs, wait.ErrGoexit)
	defer func() {
		// The host has no way to recover on this goroutine.
		if value := recover(); value != nil {
			s.err = fmt.Errorf("the Client method of %T panicked: %v", stubs, value)
		}
		if s.err != nil {
			s.client.forget(s)
			s.err = errors.Join(s.err, s.Close())
		}
	}()
	s.value, s.err = stubs.Client(s.client.broker, rpc.NewClientWithCodec(s))
}

// check may be called once made is closed. A stub that has ended is not made again, since the plugin
// would make a new server for it, which has had none of the host's set-up.
func (s *stub) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.ended == nil {
		return s.err
	}
	return fmt.Errorf("%w: %w; a process makes each stub once, so reload the plugin", rpc.ErrShutdown, s.ended)
}

// WriteRequest implements [rpc.ClientCodec].
func (s *stub) WriteRequest(request *rpc.Request, body any) (err error) {
	end, err := s.client.begin("/" + s.name + "/" + strings.TrimPrefix(request.ServiceMethod, "Plugin."))
	if err != nil {
		return fmt.Errorf("%w: %w; a stub ends with its process, so call hashicorp.Dispense again",
			rpc.ErrShutdown, err)
	}
	s.reservations.redeem()
	if err := s.remember(request.Seq, end); err != nil {
		end(err)
		return err
	}
	err = rpc.ErrShutdown // That is how the call is counted if gob panics, as it does on a nil pointer.
	defer func() {
		if err != nil {
			err = s.abandon(request.Seq, err)
		}
	}()
	if err := s.encoder.Encode(request); err != nil {
		return err
	}
	if err := s.encoder.Encode(body); err != nil {
		return err
	}
	return s.buffer.Flush()
}

func (s *stub) remember(number uint64, end func(error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken == nil {
		s.calls[number] = end
	}
	return s.broken
}

// take returns nil for a call that has ended.
func (s *stub) take(number uint64) (end func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end = s.calls[number]
	delete(s.calls, number)
	return end
}

// abandon ends a call that could not be sent. After half a request, the stream can take no other.
func (s *stub) abandon(number uint64, err error) error {
	err = s.client.link.Blame(context.Background(), err)
	if end := s.take(number); end != nil {
		end(err)
	}
	_ = s.end(fmt.Errorf("an earlier request could not be sent: %w", err)) // The calls in flight still get their responses.
	return err
}

// ReadResponseHeader implements [rpc.ClientCodec].
func (s *stub) ReadResponseHeader(response *rpc.Response) error {
	if err := s.decoder.Decode(response); err != nil {
		return s.fail(err)
	}
	s.answering, s.remoteErr = s.take(response.Seq), nil
	if response.Error != "" {
		s.remoteErr = rpc.ServerError(response.Error)
	}
	return nil
}

// ReadResponseBody implements [rpc.ClientCodec].
func (s *stub) ReadResponseBody(body any) error {
	err := s.decoder.Decode(body)
	if err != nil {
		err = s.fail(err)
	}
	if s.answering != nil {
		s.answering(errors.Join(err, s.remoteErr))
	}
	return err
}

// fail returns the error of the calls in flight. After any error, net/rpc shuts its client down.
func (s *stub) fail(err error) error {
	_ = s.end(fmt.Errorf("an earlier reply could not be read: %w", err)) // The stream has failed already.
	s.client.open.Add(-1)
	err = s.client.link.Blame(context.Background(), err)
	s.mu.Lock()
	calls := s.calls
	s.calls, s.broken = nil, err
	if fault.IsEOF(err) {
		s.broken = io.ErrUnexpectedEOF
	}
	s.mu.Unlock()
	for _, end := range calls {
		end(err)
	}
	return err
}

// Close implements [rpc.ClientCodec].
func (s *stub) Close() error { return s.end(errors.New("the host has closed the stub")) }

// end closes the stream. The first reason stands.
func (s *stub) end(reason error) error {
	s.mu.Lock()
	s.ended = cmp.Or(s.ended, reason)
	s.mu.Unlock()
	s.reservations.end()
	return s.stream.Close()
}
