package cli

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/cli/probe"
)

var methodName = regexp.MustCompile(`^[./]?[A-Za-z_][\w./]*$`)

// A step is one of the calls on a command line.
type step struct {
	// name is the method as the user wrote it.
	name string
	args []string
	// values are the requests in args, unless the requests come from standard input.
	values     []jsonValue
	readsStdin bool
}

// parseSteps splits METHOD [JSON...] [METHOD [JSON...]]... into calls. No JSON looks like
// a method's name, but for true, false and null.
func parseSteps(args []string) ([]*step, error) {
	var steps []*step
	for i, arg := range args {
		if i == 0 || methodName.MatchString(arg) && !json.Valid([]byte(arg)) {
			steps = append(steps, &step{name: arg})
		} else {
			last := steps[len(steps)-1]
			last.args = append(last.args, arg)
		}
	}
	stdinTaken := false
	for i, s := range steps {
		switch named := slices.Contains(s.args, "-") || slices.Contains(s.args, "@-"); {
		case named && (stdinTaken || len(s.args) > 1):
			return nil, usageError("%s: - stands for all of standard input, so it can be given once, in place of a call's other requests", s.name)
		case named || len(s.args) == 0 && i == len(steps)-1 && !stdinTaken:
			s.readsStdin, stdinTaken = true, true
		default:
			for _, arg := range s.args {
				values, err := readArgument(arg)
				if err != nil {
					return nil, usageError("%s: %w", s.name, err)
				}
				s.values = append(s.values, values...)
			}
		}
	}
	return steps, nil
}

// requests turns the input of a call into messages.
type requests struct {
	input  jsonSource
	schema *probe.Schema
	method protoreflect.MethodDescriptor
	// mayBeEmpty means that the user named no input, so a method that takes one request needs none.
	mayBeEmpty bool
	// elements are what is left of an array of requests, which is in array.
	elements []json.RawMessage
	array    jsonValue
	count    int
}

// newRequests returns a function that gives each request of a call, and then io.EOF. Arguments and
// files are read at once, so that a mistake in them stops every call from being made.
func (a *app) newRequests(
	s *step, schema *probe.Schema, method protoreflect.MethodDescriptor,
) (func() (proto.Message, error), error) {
	r := &requests{input: each(s.values), schema: schema, method: method, mayBeEmpty: len(s.args) == 0}
	file, isFile := a.stdin.(*os.File)
	// Unless the user asks for it, only a stream is worth typing at a terminal.
	notWorthTyping := r.mayBeEmpty && !method.IsStreamingClient() && isFile && term.IsTerminal(int(file.Fd()))
	if s.readsStdin && !notWorthTyping {
		r.input = streamJSON(a.stdin, "standard input")
		// An empty pipe is usually what a command that failed has left of the request.
		if isFile && isPipeOrFile(file) && method.Input().Fields().Len() > 0 {
			r.mayBeEmpty = false
		}
		return r.next, nil
	}
	var messages []proto.Message
	for {
		message, err := r.next()
		if errors.Is(err, io.EOF) {
			return each(messages), nil
		} else if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
}

// isPipeOrFile is false for a terminal and for the null device, through which nobody sends input.
func isPipeOrFile(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && (info.Mode().IsRegular() || info.Mode().Type() == os.ModeNamedPipe)
}

func (r *requests) next() (proto.Message, error) {
	r.count++
	read := r.nextOfStream
	if !r.method.IsStreamingClient() {
		read = r.theOnly
	}
	value, err := read()
	if errors.Is(err, io.EOF) {
		return nil, io.EOF
	} else if err != nil {
		return nil, usageError("request %d: %w", r.count, err)
	}
	message, err := r.schema.Decode(r.method.Input(), value.text)
	if err != nil {
		return nil, usageError("request %d: %w", r.count, value.blame(err))
	}
	return message, nil
}

func (r *requests) theOnly() (jsonValue, error) {
	if r.count > 1 {
		return jsonValue{}, io.EOF
	}
	value, err := r.input()
	switch {
	case errors.Is(err, io.EOF) && r.mayBeEmpty:
		return jsonValue{text: json.RawMessage("{}")}, nil
	case errors.Is(err, io.EOF):
		return value, value.blame(errEmptyInput)
	case err != nil:
		return value, err
	case r.isArrayOfRequests(value.text):
		return value, errors.New("it is an array, and the method takes only one request; remove the brackets")
	}
	switch _, err := r.input(); {
	case err == nil:
		return value, errors.New("more input follows it, and the method takes only one request")
	case !errors.Is(err, io.EOF):
		return value, err
	}
	return value, nil
}

func (r *requests) nextOfStream() (jsonValue, error) {
	for len(r.elements) == 0 {
		value, err := r.input()
		if err != nil || !r.isArrayOfRequests(value.text) {
			return value, err
		}
		if err := json.Unmarshal(value.text, &r.elements); err != nil {
			return value, err
		}
		r.array = value
	}
	element := jsonValue{r.elements[0], r.array.source}
	r.elements = r.elements[1:]
	return element, nil
}

// isArrayOfRequests is false for the two messages whose own JSON can be an array.
func (r *requests) isArrayOfRequests(text json.RawMessage) bool {
	name := r.method.Input().FullName()
	return len(text) > 0 && text[0] == '[' && name != "google.protobuf.ListValue" && name != "google.protobuf.Value"
}
