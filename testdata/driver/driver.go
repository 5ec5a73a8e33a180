// Command driver calls every method of every generated service, and prints the
// gRPC path that each call reached. The corpus test copies it into the module
// that it generates, and adds a file that declares services.
//
// It needs no implementation of each interface, because a generated client is
// one. A call goes through the generated client to a subprocess, through the
// generated server to a second client, and on to a plain gRPC server that
// answers with the path that it was called on.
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

type service struct {
	name        string
	serve, call func() error
}

func main() {
	for _, s := range services {
		var err error
		switch {
		case len(os.Args) == 1:
			err = s.call()
		case os.Args[1] == s.name:
			err = s.serve()
		}
		if err != nil {
			log.Fatalf("%s: %v", s.name, err)
		}
	}
}

func newService[T any](spec *goplugin.Spec[T]) service {
	serve := func() error {
		conn, err := startBackend()
		if err != nil {
			return err
		}
		impl, err := spec.Dispense(conn)
		if err != nil {
			return err
		}
		spec.Serve(impl)
		return nil
	}
	call := func() error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		client, plugin, err := goplugin.LaunchService(context.Background(), spec, self, goplugin.WithArgs(spec.Service))
		if err != nil {
			return err
		}
		for method, value := range reflect.ValueOf(&client).Elem().Methods() {
			if err := callMethod(value); err != nil {
				return errors.Join(fmt.Errorf("%s: %w", method.Name, err), plugin.Close())
			}
		}
		return plugin.Close()
	}
	return service{spec.Service, serve, call}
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
