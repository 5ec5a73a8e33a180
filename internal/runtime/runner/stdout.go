package runner

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// maxBanner is how much a plugin may print on stdout before its handshake ends.
const maxBanner = 64 << 10

// handshakeReader takes a plugin's stdout. It picks out the handshake, and passes on the rest.
type handshakeReader struct {
	dialect dialect.Dialect
	rest    process.Sink
	// netRPC means that the host can speak net/rpc too.
	netRPC bool
	// banner is what came before the handshake, and partial is the line that has not ended yet.
	banner  logs.Tail
	partial []byte
	size    int
	// heldBlank is an empty line that is passed on only if the handshake does not follow it. goplugin's
	// own plugins print such a line, to end any banner, and it is not their output.
	heldBlank bool

	// done is closed once line or err is set.
	done    chan struct{}
	decided bool
	line    handshake.Line
	text    string
	err     error
}

func newHandshakeReader(d dialect.Dialect, rest process.Sink) *handshakeReader {
	return &handshakeReader{dialect: d, rest: rest, done: make(chan struct{})}
}

func (r *handshakeReader) Write(p []byte) (int, error) {
	rest := p
	for !r.decided && len(rest) > 0 {
		line, after, complete := bytes.Cut(rest, []byte{'\n'})
		r.partial, r.size, rest = append(r.partial, line...), r.size+len(rest)-len(after), after
		if r.size > maxBanner {
			r.decide(handshake.Line{}, fmt.Errorf("it printed more than %d KiB on stdout with no handshake; check that it is a plugin", maxBanner>>10))
		} else if complete {
			r.endLine()
		}
	}
	if r.err == nil { // Otherwise the plugin is about to be killed, and may be flooding its stdout.
		_, _ = r.rest.Write(rest) // A sink accepts every write.
	}
	return len(p), nil
}

func (r *handshakeReader) endLine() {
	text := bytes.TrimSuffix(r.partial, []byte{'\r'})
	if line, err := r.dialect.ParseHandshake(string(text)); !errors.Is(err, handshake.ErrNotHandshake) {
		if line.NetRPC && r.netRPC {
			err = nil
		}
		r.text = string(text)
		r.decide(line, err)
		return
	}
	r.banner.Add(text)
	// A sink accepts every write.
	if r.heldBlank {
		_, _ = r.rest.Write([]byte{'\n'})
	}
	r.heldBlank = len(r.partial) == 0
	if !r.heldBlank {
		_, _ = r.rest.Write(append(r.partial, '\n'))
	}
	r.partial = r.partial[:0]
}

func (r *handshakeReader) decide(line handshake.Line, err error) {
	r.line, r.err, r.decided, r.partial = line, err, true, nil
	close(r.done)
}

func (r *handshakeReader) Close() error {
	if len(r.partial) > 0 {
		r.endLine()
	}
	return r.rest.Close()
}

func (r *handshakeReader) Hurry() { r.rest.Hurry() }
