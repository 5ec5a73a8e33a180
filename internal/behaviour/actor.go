package behaviour

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
)

// Actor runs scripts.
type Actor struct {
	behaviourv1plugin.UnimplementedActor
	// Peer returns the other side: it is [goplugin.Host] in a plugin, and [goplugin.Caller] in a host.
	Peer   func(context.Context) goplugin.Peer
	Logger func() *slog.Logger
}

// emitter takes the results of a script.
type emitter = func(*pb.Result) error

// Unary implements [behaviourv1plugin.Actor].
func (a Actor) Unary(ctx context.Context, script *pb.Script) (*pb.Transcript, error) {
	transcript := new(pb.Transcript)
	return transcript, a.ServerStream(ctx, script, appendTo(transcript))
}

// Timed implements [behaviourv1plugin.Actor].
func (a Actor) Timed(ctx context.Context, script *pb.Script) (*pb.Transcript, error) {
	return a.Unary(ctx, script)
}

// ServerStream implements [behaviourv1plugin.Actor].
func (a Actor) ServerStream(ctx context.Context, script *pb.Script, send emitter) error {
	if farewell := script.GetFarewell(); farewell != "" {
		defer a.Logger().Info(farewell)
	}
	for _, step := range script.GetSteps() {
		err := a.take(ctx, step, send)
		if err != nil && step.GetRecover() {
			err = send(&pb.Result{Value: &pb.Result_Failure{Failure: FailureOf(err)}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ClientStream implements [behaviourv1plugin.Actor].
func (a Actor) ClientStream(ctx context.Context, recv func() (*pb.Script, error)) (*pb.Transcript, error) {
	transcript := new(pb.Transcript)
	return transcript, a.BidiStream(ctx, recv, appendTo(transcript))
}

// BidiStream implements [behaviourv1plugin.Actor].
func (a Actor) BidiStream(ctx context.Context, recv func() (*pb.Script, error), send emitter) error {
	for {
		script, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = a.ServerStream(ctx, script, send)
		}
		if err != nil {
			return err
		}
	}
}

func appendTo(transcript *pb.Transcript) emitter {
	return func(result *pb.Result) error {
		transcript.Results = append(transcript.Results, result)
		return nil
	}
}

// Call calls one method of an actor, whatever its kind, and passes each result to emit.
func Call(ctx context.Context, actor behaviourv1plugin.Actor, method pb.CallBack_Method, scripts []*pb.Script, emit func(*pb.Result) error) error {
	recv := func() (*pb.Script, error) {
		if len(scripts) == 0 {
			return nil, io.EOF
		}
		next := scripts[0]
		scripts = scripts[1:]
		return next, nil
	}
	var transcript *pb.Transcript
	var err error
	switch method {
	case pb.CallBack_METHOD_SERVER_STREAM:
		return actor.ServerStream(ctx, scripts[0], emit)
	case pb.CallBack_METHOD_BIDI_STREAM:
		return actor.BidiStream(ctx, recv, emit)
	case pb.CallBack_METHOD_CLIENT_STREAM:
		transcript, err = actor.ClientStream(ctx, recv)
	case pb.CallBack_METHOD_TIMED:
		transcript, err = actor.Timed(ctx, scripts[0])
	case pb.CallBack_METHOD_MISSING:
		transcript, err = actor.Missing(ctx, scripts[0])
	default:
		transcript, err = actor.Unary(ctx, scripts[0])
	}
	for i := 0; err == nil && i < len(transcript.GetResults()); i++ {
		err = emit(transcript.GetResults()[i])
	}
	return err
}
