package serve

import (
	"bytes"
	"context"
	"io"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// stdioBacklog is how many chunks, of up to 8 KiB, wait for a host that is not reading yet.
const stdioBacklog = 1024

// stdio sends a plugin's os.Stdout to a hashicorp/go-plugin host, which discards
// the real one. Stderr stays where it is, because a stream would lose last words.
// A nil stdio sends nothing.
type stdio struct {
	original, reader *os.File
	chunks           chan []byte
	// sent ends once the last chunk has gone to a host.
	sent   context.Context
	finish context.CancelFunc
	// streaming holds one token while a host is reading the stream.
	streaming chan struct{}
}

func captureStdout() *stdio {
	r, w, err := process.NewOutputPipe()
	if err != nil {
		return nil // Printing still works.
	}
	s := &stdio{
		original: os.Stdout, reader: r, chunks: make(chan []byte, stdioBacklog), streaming: make(chan struct{}, 1),
	}
	s.sent, s.finish = context.WithCancel(context.Background())
	os.Stdout = w
	go s.read()
	return s
}

func (s *stdio) read() {
	process.Drain(s, s.reader)
	close(s.chunks)
	_ = s.reader.SetReadDeadline(time.Time{})
	_, _ = io.Copy(s.original, s.reader) // For whatever main prints after Serve.
}

// Write queues a chunk for the host.
func (s *stdio) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	chunk := bytes.Clone(p)
	select {
	case s.chunks <- chunk:
		return len(p), nil
	default:
	}
	select {
	case s.chunks <- chunk:
	case s.streaming <- struct{}{}:
		<-s.streaming
		divert(chunk) // No host is reading, and printing must not block on that.
	}
	return len(p), nil
}

// divert sends to stderr what no host has asked for. On the real stdout, the chunk would be
// discarded, or could pass for the handshake.
func divert(chunk []byte) {
	_, _ = os.Stderr.Write(chunk) // There is nowhere else to report a failure to print.
}

func (s *stdio) serve(life context.Context, stream grpc.ServerStream) error {
	if err := stream.RecvMsg(new(emptypb.Empty)); err != nil || s == nil {
		return err
	}
	select {
	case s.streaming <- struct{}{}:
		defer func() { <-s.streaming }()
	case <-stream.Context().Done():
		return nil
	}
	for {
		select {
		case chunk, ok := <-s.chunks:
			if !ok {
				s.finish()
				return nil
			}
			if err := stream.SendMsg(&wire.StdioData{Channel: wire.ChannelStdout, Data: chunk}); err != nil {
				return err
			}
		case <-life.Done():
			return nil
		case <-stream.Context().Done():
			return nil
		}
	}
}

// flush gives what has been printed a moment to reach the host. Later prints go to the real stdout.
func (s *stdio) flush() {
	if s == nil {
		return
	}
	_ = s.reader.SetReadDeadline(time.Now()) // The pipe has deadlines, and is never closed.
	if len(s.streaming) > 0 {
		wait.For(s.sent.Done(), stopStep)
	}
	wait.For(wait.Go(func() {
		for chunk := range s.chunks {
			divert(chunk)
		}
	}), stopStep)
}
