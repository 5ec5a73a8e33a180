// Package script builds the requests of the behaviour suite. The contract's .proto file says what each step does.
package script

import (
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/gopluginpb"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
)

// The methods of an Actor.
const (
	Unary        = pb.CallBack_METHOD_UNARY
	ServerStream = pb.CallBack_METHOD_SERVER_STREAM
	ClientStream = pb.CallBack_METHOD_CLIENT_STREAM
	BidiStream   = pb.CallBack_METHOD_BIDI_STREAM
	Timed        = pb.CallBack_METHOD_TIMED
	Missing      = pb.CallBack_METHOD_MISSING
)

// Kinds has a method for each kind of RPC.
var Kinds = []pb.CallBack_Method{Unary, ServerStream, ClientStream, BidiStream}

// Of returns a script of these steps.
func Of(steps ...*pb.Step) *pb.Script { return &pb.Script{Steps: steps} }

// WithFarewell returns a script that logs farewell when it ends.
func WithFarewell(farewell string, steps ...*pb.Step) *pb.Script {
	return &pb.Script{Steps: steps, Farewell: farewell}
}

// Recover makes a step's failure a result.
func Recover(step *pb.Step) *pb.Step { return &pb.Step{Action: step.GetAction(), Recover: true} }

// Pair returns a key with its value.
func Pair(key, value string) *pb.Pair { return &pb.Pair{Key: key, Value: []byte(value)} }

// Echo gives data back.
func Echo(data string) *pb.Step { return &pb.Step{Action: &pb.Step_Echo{Echo: []byte(data)}} }

// Repeat gives count results of a size.
func Repeat(count, size uint32) *pb.Step {
	return &pb.Step{Action: &pb.Step_Repeat{Repeat: &pb.Repeat{Count: count, Size: size}}}
}

// Flood gives more results than any test reads.
func Flood() *pb.Step { return Repeat(math.MaxUint32, 32<<10) }

// Fail fails with a code and a message.
func Fail(code codes.Code, message string) *pb.Step {
	return FailWith(&pb.Failure{Code: int32(code), Message: message})
}

// FailWith fails with a whole status.
func FailWith(failure *pb.Failure) *pb.Step { return &pb.Step{Action: &pb.Step_Fail{Fail: failure}} }

// Explode raises an exception.
func Explode(message string) *pb.Step { return &pb.Step{Action: &pb.Step_Explode{Explode: message}} }

// Hang waits for the call to end.
func Hang() *pb.Step { return &pb.Step{Action: &pb.Step_Hang{Hang: new(emptypb.Empty)}} }

// AwaitDraining waits until the plugin is told to finish.
func AwaitDraining() *pb.Step {
	return &pb.Step{Action: &pb.Step_AwaitDraining{AwaitDraining: new(emptypb.Empty)}}
}

// Spin computes for ever.
func Spin() *pb.Step { return &pb.Step{Action: &pb.Step_Spin{Spin: new(emptypb.Empty)}} }

// Describe tells what the handler knows of its call.
func Describe() *pb.Step { return &pb.Step{Action: &pb.Step_Describe{Describe: new(emptypb.Empty)}} }

// Header adds to the response's header.
func Header(key, value string) *pb.Step {
	return &pb.Step{Action: &pb.Step_Header{Header: Pair(key, value)}}
}

// Trailer adds to the response's trailer.
func Trailer(key, value string) *pb.Step {
	return &pb.Step{Action: &pb.Step_Trailer{Trailer: Pair(key, value)}}
}

// Log makes a record.
func Log(level pb.Log_Level, message string, attributes map[string]string) *pb.Step {
	return &pb.Step{Action: &pb.Step_Log{Log: &pb.Log{Level: level, Message: message, Attributes: attributes}}}
}

// Info makes a record at info level.
func Info(message string) *pb.Step { return Log(pb.Log_LEVEL_INFO, message, nil) }

// Stdout prints a line.
func Stdout(text string) *pb.Step { return &pb.Step{Action: &pb.Step_Stdout{Stdout: text}} }

// Stderr prints a line.
func Stderr(text string) *pb.Step { return &pb.Step{Action: &pb.Step_Stderr{Stderr: text}} }

// Exit ends the process.
func Exit(status int32) *pb.Step { return &pb.Step{Action: &pb.Step_Exit{Exit: status}} }

// Meet waits at a cue of the host's Stage.
func Meet(cue string) *pb.Step { return &pb.Step{Action: &pb.Step_Meet{Meet: cue}} }

// MeetStubbornly is [Meet], in a handler that ignores cancellation.
func MeetStubbornly(cue string) *pb.Step {
	return &pb.Step{Action: &pb.Step_MeetStubbornly{MeetStubbornly: cue}}
}

// CallBack has the other side run scripts.
func CallBack(method pb.CallBack_Method, scripts ...*pb.Script) *pb.Step {
	return CallBackWith(&pb.CallBack{Method: method, Scripts: scripts})
}

// CallBackWith is [CallBack] with metadata or a timeout.
func CallBackWith(call *pb.CallBack) *pb.Step {
	return &pb.Step{Action: &pb.Step_CallBack{CallBack: call}}
}

// Nest has a step run at the end of a chain of unary calls, each of which goes to the other side.
func Nest(calls int, step *pb.Step) *pb.Step {
	for range calls {
		step = CallBack(Unary, Of(step))
	}
	return step
}

// Read reads a handle to its end.
func Read(handle *gopluginpb.ReaderHandle) *pb.Step {
	return &pb.Step{Action: &pb.Step_Read{Read: &pb.Read{Handle: handle}}}
}

// Write writes to a handle.
func Write(handle *gopluginpb.WriterHandle, data string) *pb.Step {
	return &pb.Step{Action: &pb.Step_Write{Write: &pb.Write{Handle: handle, Data: []byte(data)}}}
}

// ShareReader gives a handle to a reader of data.
func ShareReader(data string) *pb.Step {
	return &pb.Step{Action: &pb.Step_ShareReader{ShareReader: []byte(data)}}
}

// ShareWriter gives a handle to a writer.
func ShareWriter() *pb.Step {
	return &pb.Step{Action: &pb.Step_ShareWriter{ShareWriter: new(emptypb.Empty)}}
}

// ShareService gives a handle to an Actor.
func ShareService() *pb.Step {
	return &pb.Step{Action: &pb.Step_ShareService{ShareService: new(emptypb.Empty)}}
}

// ShareStdout gives a handle to the standard output.
func ShareStdout() *pb.Step {
	return &pb.Step{Action: &pb.Step_ShareStdout{ShareStdout: new(emptypb.Empty)}}
}

// LendAndShareReader is [ShareReader], but puts the handle in a request first.
func LendAndShareReader(data string) *pb.Step {
	return &pb.Step{Action: &pb.Step_LendAndShareReader{LendAndShareReader: []byte(data)}}
}

// Mirror gives a result back.
func Mirror(result *pb.Result) *pb.Step { return &pb.Step{Action: &pb.Step_Mirror{Mirror: result}} }

// CallHandle has the Actor behind a handle run scripts.
func CallHandle(handle *gopluginpb.ServiceHandle, method pb.CallBack_Method, scripts ...*pb.Script) *pb.Step {
	return CallBackWith(&pb.CallBack{Service: handle, Method: method, Scripts: scripts})
}

// ReadFile gives a file's bytes.
func ReadFile(path string) *pb.Step { return &pb.Step{Action: &pb.Step_ReadFile{ReadFile: path}} }
