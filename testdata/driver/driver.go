// Command driver calls every method of every generated service, and prints the
// gRPC path that each call reached. The corpus test copies it into the module
// that it generates, and adds a file that declares services.
//
// It needs no implementation of each interface, because a generated client is
// one. A call goes through the generated client to a subprocess, through the
// generated server to a second client, and on to a plain gRPC server that
// answers with the path that it was called on.
//
// With arguments, it starts them as a plugin in another language, which must
// serve every service under one protocol. That plugin's second client calls
// the host, whose services lead on to the same plain server.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
)

// serveVariable names the service that this program serves, when it is its own plugin.
const serveVariable = "DRIVER_SERVE"

// sharedProtocol is that of a plugin in another language.
var sharedProtocol = goplugin.Protocol{Family: "corpus", Version: 1, CookieKey: "GOPLUGIN_COOKIE", CookieValue: "corpus"}

// A service is a generated spec, without its type parameter.
type service interface {
	name() string
	// forward binds the service to a client of backend.
	forward(backend *grpc.ClientConn) goplugin.Binding
	// accept offers the service's own protocol, or the shared one.
	accept(shared bool) goplugin.LaunchOption
	call(plugin *goplugin.Plugin, shared bool)
}

func main() {
	backend, err := startBackend()
	check(err)
	switch served := os.Getenv(serveVariable); {
	case served != "":
		i := slices.IndexFunc(services, func(s service) bool { return s.name() == served })
		goplugin.Serve(services[i].forward(backend))
	case len(os.Args) > 1:
		callOtherLanguage(backend, os.Args[1], os.Args[2:])
	default:
		callGo()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func callGo() {
	self, err := os.Executable()
	check(err)
	for _, s := range services {
		plugin, err := goplugin.Launch(context.Background(), self, s.accept(false), goplugin.WithEnv(serveVariable+"="+s.name()))
		check(err)
		s.call(plugin, false)
		check(plugin.Close())
	}
}

func callOtherLanguage(backend *grpc.ClientConn, program string, args []string) {
	options := []goplugin.LaunchOption{services[0].accept(true), goplugin.WithArgs(args...), goplugin.WithInheritedEnv()}
	for _, s := range services {
		options = append(options, goplugin.WithHostServices(s.forward(backend)))
	}
	plugin, err := goplugin.Launch(context.Background(), program, options...)
	check(err)
	for _, s := range services {
		s.call(plugin, true)
	}
	check(plugin.Close())
}

type generated[T any] struct{ own *goplugin.Spec[T] }

func newService[T any](spec *goplugin.Spec[T]) service { return generated[T]{spec} }

func (g generated[T]) name() string { return g.own.Service }

func (g generated[T]) spec(shared bool) *goplugin.Spec[T] {
	spec := *g.own
	if shared {
		spec.Protocol = sharedProtocol
	}
	return &spec
}

func (g generated[T]) forward(backend *grpc.ClientConn) goplugin.Binding {
	impl, err := g.own.Dispense(backend)
	check(err)
	return g.own.Bind(impl)
}

func (g generated[T]) accept(shared bool) goplugin.LaunchOption {
	return goplugin.Accept(g.spec(shared))
}

func (g generated[T]) call(plugin *goplugin.Plugin, shared bool) {
	client, err := g.spec(shared).Dispense(plugin)
	check(err)
	for method, value := range reflect.ValueOf(&client).Elem().Methods() {
		if err := callMethod(value); err != nil {
			log.Fatalf("%s.%s: %v", g.name(), method.Name, err)
		}
	}
}

// callMethod sends one request, and prints what the one response carries.
func callMethod(method reflect.Value) error {
	signature := method.Type()
	args := []reflect.Value{reflect.ValueOf(context.Background())}
	in := signature.In(1)
	streamsRequests, streamsResponses := in.Kind() == reflect.Func, signature.NumIn() == 3
	if streamsRequests {
		next, err := newRequest(in.Out(0)), error(nil)
		args = append(args, reflect.MakeFunc(in, func([]reflect.Value) []reflect.Value {
			results := []reflect.Value{next, reflect.ValueOf(new(err)).Elem()}
			next, err = reflect.Zero(in.Out(0)), io.EOF
			return results
		}))
	} else {
		args = append(args, newRequest(in))
	}
	var responses []reflect.Value
	if streamsResponses {
		args = append(args, reflect.MakeFunc(signature.In(2), func(sent []reflect.Value) []reflect.Value {
			responses = append(responses, sent[0])
			return []reflect.Value{reflect.Zero(reflect.TypeFor[error]())}
		}))
	}
	results := method.Call(args)
	last := len(results) - 1
	if err, failed := results[last].Interface().(error); failed {
		return err
	}
	for _, response := range append(responses, results[:last]...) {
		message := response.Interface().(proto.Message)
		fmt.Println(note(message), streamsRequests, streamsResponses, proto.MessageName(message))
	}
	return nil
}

func newRequest(pointer reflect.Type) reflect.Value {
	request := reflect.New(pointer.Elem())
	message := request.Interface().(proto.Message).ProtoReflect()
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Cardinality() == protoreflect.Required {
			message.Set(field, field.Default())
		}
	}
	addNote(message, string(message.Descriptor().FullName()))
	return request
}

// Notes travel in a field that no message declares, so any message can hold one.
const noteField = 9999

func addNote(message protoreflect.Message, text string) {
	unknown := protowire.AppendTag(message.GetUnknown(), noteField, protowire.BytesType)
	message.SetUnknown(protowire.AppendString(unknown, text))
}

func note(message proto.Message) string {
	var notes []string
	for unknown := message.ProtoReflect().GetUnknown(); len(unknown) > 0; {
		number, _, tagSize := protowire.ConsumeTag(unknown)
		if number == noteField {
			text, _ := protowire.ConsumeString(unknown[tagSize:])
			notes = append(notes, text)
		}
		_, _, size := protowire.ConsumeField(unknown)
		unknown = unknown[size:]
	}
	return strings.Join(notes, " ")
}

// startBackend serves every path by echoing each request with the path added.
func startBackend() (*grpc.ClientConn, error) {
	listener := bufconn.Listen(1 << 16)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		path, _ := grpc.MethodFromServerStream(stream)
		for {
			message := new(emptypb.Empty)
			if err := stream.RecvMsg(message); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			addNote(message.ProtoReflect(), path)
			if err := stream.SendMsg(message); err != nil {
				return err
			}
		}
	}))
	go func() { log.Fatal(server.Serve(listener)) }()
	return grpc.NewClient("passthrough:///backend",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
}
