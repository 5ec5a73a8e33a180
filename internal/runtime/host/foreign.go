package host

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/broker"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// adoptForeign opens the streams that a plugin built with hashicorp/go-plugin expects its host to open.
func (s *Session) adoptForeign() {
	if s.found.Protocol.Dialect().Traits().SideServices {
		broker.Of(s.link).Open()
		s.link.Go(s.copyStdio)
	}
}

// copyStdio delivers what such a plugin sends in place of its output. Left unread, the stream would block the plugin's prints.
func (s *Session) copyStdio(life context.Context) {
	// The plugin still prints while it shuts down, after the link's end. Closing the connection ends the stream.
	stream, err := s.link.ControlStream(context.WithoutCancel(life), &grpc.StreamDesc{ServerStreams: true}, wire.MethodStdio)
	if err != nil || stream.SendMsg(new(emptypb.Empty)) != nil || stream.CloseSend() != nil {
		return
	}
	stdout, stderr := s.output.Stdout(), s.output.Stderr()
	// What a slow logger had left in the stream would be lost with the connection.
	defer context.AfterFunc(life, func() {
		stdout.Hurry()
		stderr.Hurry()
	})()
	// Neither writing to the two streams nor closing them can fail.
	for data := new(wire.StdioData); stream.RecvMsg(data) == nil; {
		if data.GetChannel() == wire.ChannelStderr {
			_, _ = stderr.Write(data.GetData())
		} else {
			_, _ = stdout.Write(data.GetData())
		}
	}
	_, _ = stdout.Close(), stderr.Close()
}
