package goplugin

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// maxBanner is how much a plugin may print on stdout before its handshake ends.
const maxBanner = 64 << 10

// logLines returns a writer for one stream of the plugin's output.
func (i *instance) logLines(stderr bool) *logs.Lines {
	lines := &logs.Lines{Line: logs.Forward(i.logger)}
	if stderr {
		lines.Tail = &i.stderr
	}
	return lines
}

// handshakeReader takes a plugin's stdout. It picks out the handshake and logs the rest.
type handshakeReader struct {
	lines  logs.Lines
	banner logs.Tail
	size   int
	// done is closed once line or err is set.
	done    chan struct{}
	decided bool
	refused bool
	line    handshake.Line
	err     error
}

func newHandshakeReader(i *instance) *handshakeReader {
	parse, log := i.protocol.dialect().ParseHandshake, logs.Forward(i.logger)
	r := &handshakeReader{done: make(chan struct{})}
	r.lines.Line = func(text []byte) {
		if !r.decided {
			if line, err := parse(string(text)); !errors.Is(err, handshake.ErrNotHandshake) {
				r.decide(line, err)
				return
			}
			r.banner.Add(text)
		}
		log(text)
	}
	return r
}

func (r *handshakeReader) decide(line handshake.Line, err error) {
	r.line, r.err, r.decided, r.refused = line, err, true, err != nil
	close(r.done)
}

func (r *handshakeReader) Write(p []byte) (int, error) {
	if r.refused {
		return len(p), nil // The plugin is about to be killed.
	}
	n, err := r.lines.Write(p)
	if r.size += n; !r.decided && r.size > maxBanner {
		r.decide(handshake.Line{}, fmt.Errorf("it printed more than %d KiB on stdout with no handshake; check that it is a plugin", maxBanner>>10))
	}
	return n, err
}

func (r *handshakeReader) Close() error { return r.lines.Close() }
func (r *handshakeReader) Hurry()       { r.lines.Hurry() }

// copyStdio logs what hashicorp/go-plugin's plugins send in place of their output. Unread, it would block them.
func (i *instance) copyStdio() {
	// Not the link's context: the plugin still prints while it shuts down. Closing the connection ends the stream.
	stream, err := i.conn.Load().NewStream(context.Background(), &grpc.StreamDesc{ServerStreams: true}, wire.MethodStdio)
	if err != nil || stream.SendMsg(new(emptypb.Empty)) != nil || stream.CloseSend() != nil {
		return
	}
	stdout, stderr := i.logLines(false), i.logLines(true)
	// Neither writing lines nor closing them can fail.
	for data := new(wire.StdioData); stream.RecvMsg(data) == nil; {
		if data.GetChannel() == wire.ChannelStderr {
			_, _ = stderr.Write(data.GetData())
		} else {
			_, _ = stdout.Write(data.GetData())
		}
	}
	_, _ = stdout.Close(), stderr.Close()
}
