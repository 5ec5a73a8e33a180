package behaviour

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/gopluginpb"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

// Levels gives slog's level for each of the contract's.
var Levels = map[pb.Log_Level]slog.Level{
	pb.Log_LEVEL_DEBUG: slog.LevelDebug,
	pb.Log_LEVEL_INFO:  slog.LevelInfo,
	pb.Log_LEVEL_WARN:  slog.LevelWarn,
	pb.Log_LEVEL_ERROR: slog.LevelError,
}

func (a Actor) take(ctx context.Context, step *pb.Step, emit emitter) (err error) {
	switch action := step.GetAction().(type) {
	case *pb.Step_Echo:
		return emit(dataResult(action.Echo))
	case *pb.Step_Repeat:
		for i := uint32(0); err == nil && i < action.Repeat.GetCount(); i++ {
			err = emit(dataResult(make([]byte, action.Repeat.GetSize())))
		}
	case *pb.Step_Fail:
		return errorOf(action.Fail)
	case *pb.Step_Explode:
		explode(action.Explode)
	case *pb.Step_Hang:
		<-ctx.Done()
		return ctx.Err()
	case *pb.Step_AwaitDraining:
		select {
		case <-goplugin.Draining(ctx):
		case <-ctx.Done():
			return ctx.Err()
		}
	case *pb.Step_Spin:
		a.Logger().Info("spinning")
		spin()
	case *pb.Step_Describe:
		return emit(&pb.Result{Value: &pb.Result_Call{Call: a.describe(ctx)}})
	case *pb.Step_Header:
		return grpc.SetHeader(ctx, metadata.Pairs(action.Header.GetKey(), string(action.Header.GetValue())))
	case *pb.Step_Trailer:
		return grpc.SetTrailer(ctx, metadata.Pairs(action.Trailer.GetKey(), string(action.Trailer.GetValue())))
	case *pb.Step_Log:
		var attrs []slog.Attr
		for key, value := range action.Log.GetAttributes() {
			attrs = append(attrs, slog.String(key, value))
		}
		a.Logger().LogAttrs(ctx, Levels[action.Log.GetLevel()], action.Log.GetMessage(), attrs...)
	case *pb.Step_Stdout:
		_, err = fmt.Println(action.Stdout)
	case *pb.Step_Stderr:
		_, err = fmt.Fprintln(os.Stderr, action.Stderr)
	case *pb.Step_Exit:
		os.Exit(int(action.Exit))
	case *pb.Step_Meet:
		return a.meet(ctx, action.Meet)
	case *pb.Step_MeetStubbornly:
		return a.meet(context.WithoutCancel(ctx), action.MeetStubbornly)
	case *pb.Step_Mirror:
		return emit(action.Mirror)
	case *pb.Step_CallBack:
		return a.callBack(ctx, action.CallBack, emit)
	case *pb.Step_Read:
		return a.read(ctx, action.Read, emit)
	case *pb.Step_Write:
		return a.write(ctx, action.Write)
	case *pb.Step_ShareReader:
		return a.shareReader(ctx, action.ShareReader, emit)
	case *pb.Step_ShareWriter:
		return a.shareWriter(ctx, a.loggingWriter(), emit)
	case *pb.Step_ShareStdout:
		return a.shareWriter(ctx, os.Stdout, emit)
	case *pb.Step_LendAndShareReader:
		return a.lendAndShareReader(ctx, action.LendAndShareReader, emit)
	case *pb.Step_ShareService:
		return a.shareService(ctx, emit)
	case *pb.Step_ReadFile:
		return emit(readFile(action.ReadFile))
	}
	return err
}

func dataResult(data []byte) *pb.Result { return &pb.Result{Value: &pb.Result_Data{Data: data}} }

func explode(message string) { panic(message) }

func spin() {
	for {
		runtime.Gosched()
	}
}

func readFile(path string) *pb.Result {
	data, err := os.ReadFile(path)
	if err != nil {
		return &pb.Result{Value: &pb.Result_Failure{Failure: &pb.Failure{Code: int32(codes.PermissionDenied), Message: err.Error()}}}
	}
	return dataResult(data)
}

func (a Actor) describe(ctx context.Context) *pb.Call {
	peer := a.Peer(ctx).Capabilities()
	call := &pb.Call{
		PeerName: peer.Name, PeerVersion: peer.Version, PeerFeatures: peer.Features, PeerServices: slices.Sorted(maps.Keys(peer.Services)),
	}
	if deadline, ok := ctx.Deadline(); ok {
		call.RemainingMs = time.Until(deadline).Milliseconds()
	}
	incoming, _ := metadata.FromIncomingContext(ctx)
	for key, values := range incoming {
		for _, value := range values {
			if strings.HasPrefix(key, "x-") {
				call.Metadata = append(call.Metadata, &pb.Pair{Key: key, Value: []byte(value)})
			}
		}
	}
	return call
}

func (a Actor) meet(ctx context.Context, cue string) error {
	stage, err := behaviourv1plugin.DispenseStage(a.Peer(ctx))
	if err == nil {
		_, err = stage.Meet(ctx, wrapperspb.String(cue))
	}
	return err
}

func (a Actor) callBack(ctx context.Context, call *pb.CallBack, emit emitter) error {
	actor, closer, err := a.callee(ctx, call.GetService())
	if err != nil {
		return err
	}
	defer func() { _ = closer.Close() }() // Tests see the close on the other side.
	for _, pair := range call.GetMetadata() {
		ctx = metadata.AppendToOutgoingContext(ctx, pair.GetKey(), string(pair.GetValue()))
	}
	if call.GetTimeoutMs() > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(call.GetTimeoutMs())*time.Millisecond)
		defer cancel()
	}
	if call.GetBreakAt() == "" {
		return Call(ctx, actor, call.GetMethod(), call.GetScripts(), emit)
	}
	errBreak := errors.New("the loop was left")
	err = Call(ctx, actor, call.GetMethod(), call.GetScripts(), func(result *pb.Result) error {
		return cmp.Or(emit(result), a.meet(ctx, call.GetBreakAt()), errBreak)
	})
	if errors.Is(err, errBreak) {
		return nil
	}
	return err
}

// callee returns the actor behind a handle or, if there is no handle, that of the other side.
func (a Actor) callee(ctx context.Context, handle *gopluginpb.ServiceHandle) (behaviourv1plugin.Actor, io.Closer, error) {
	if handle != nil {
		return goplugin.OpenService(a.Peer(ctx), behaviourv1plugin.ActorSpec, handle)
	}
	actor, err := behaviourv1plugin.DispenseActor(a.Peer(ctx))
	return actor, io.NopCloser(nil), err
}

func (a Actor) read(ctx context.Context, read *pb.Read, emit emitter) error {
	r, err := goplugin.OpenReader(ctx, a.Peer(ctx), read.GetHandle())
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if _, err = io.Copy(&data, r); err != nil {
		_ = r.Close() // The read's error says more.
		return err
	}
	if err := r.Close(); err != nil {
		return err
	}
	return emit(dataResult(data.Bytes()))
}

func (a Actor) write(ctx context.Context, write *pb.Write) error {
	w, err := goplugin.OpenWriter(ctx, a.Peer(ctx), write.GetHandle())
	if err != nil {
		return err
	}
	_, err = w.Write(write.GetData())
	return errors.Join(err, w.Close())
}

// closingBuffer is a reader and a writer that reports when it is closed.
type closingBuffer struct {
	*bytes.Buffer
	closed func()
}

func (b closingBuffer) Close() error {
	b.closed()
	return nil
}

func (a Actor) shareReader(ctx context.Context, data []byte, emit emitter) error {
	r := closingBuffer{bytes.NewBuffer(data), func() { a.Logger().Info("reader closed") }}
	handle, _, err := goplugin.ShareReader(ctx, a.Peer(ctx), r)
	if err != nil {
		return err
	}
	return emit(&pb.Result{Value: &pb.Result_Reader{Reader: handle}})
}

func (a Actor) lendAndShareReader(ctx context.Context, data []byte, emit emitter) error {
	actor, err := behaviourv1plugin.DispenseActor(a.Peer(ctx))
	if err != nil {
		return err
	}
	return a.shareReader(ctx, data, func(result *pb.Result) error {
		request := script.Of(script.Mirror(result), script.Fail(codes.Aborted, "seen"))
		_, _ = actor.Unary(ctx, request) // The script always fails.
		return emit(result)
	})
}

func (a Actor) loggingWriter() io.Writer {
	written := new(bytes.Buffer)
	return closingBuffer{written, func() { a.Logger().Info("writer closed: " + written.String()) }}
}

func (a Actor) shareWriter(ctx context.Context, w io.Writer, emit emitter) error {
	handle, _, err := goplugin.ShareWriter(ctx, a.Peer(ctx), w)
	if err != nil {
		return err
	}
	return emit(&pb.Result{Value: &pb.Result_Writer{Writer: handle}})
}

// closingActor is an actor that logs when it is closed.
type closingActor struct{ Actor }

func (a closingActor) Close() error {
	a.Logger().Info("service closed")
	return nil
}

func (a Actor) shareService(ctx context.Context, emit emitter) error {
	handle, _, err := goplugin.ShareService(ctx, a.Peer(ctx), behaviourv1plugin.BindActor(closingActor{a}))
	if err != nil {
		return err
	}
	return emit(&pb.Result{Value: &pb.Result_Service{Service: handle}})
}
