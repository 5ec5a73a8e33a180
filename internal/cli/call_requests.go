package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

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
	// input is nil if the requests come from standard input.
	input *jsonValues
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
			stdinTaken = true
		default:
			var err error
			if s.input, err = jsonArguments(s.args...); err != nil {
				return nil, usageError("%s: %w", s.name, err)
			}
		}
	}
	return steps, nil
}

// requests turns the input of a call into messages.
type requests struct {
	input  *jsonValues
	schema *probe.Schema
	method protoreflect.MethodDescriptor
	// elements are what is left of an array of requests.
	elements []json.RawMessage
	// array is the text of that array from start onwards, of which the latest request is the first skip bytes.
	array []byte
	skip  int
	// start is where the latest request starts.
	start position
	count int
}

// newRequests returns a function that gives each request of a call, and then io.EOF.
// Arguments and files are read at once, so that a mistake in them stops every call from being made.
func (a *app) newRequests(s *step, schema *probe.Schema, method protoreflect.MethodDescriptor) (func() (proto.Message, error), error) {
	r := &requests{input: s.input, schema: schema, method: method}
	if r.input == nil {
		r.input = readJSON(a.stdin)
		// Only a stream is worth typing at a terminal.
		if file, ok := a.stdin.(*os.File); ok && !method.IsStreamingClient() && term.IsTerminal(int(file.Fd())) {
			r.input = readJSON(strings.NewReader(""))
		}
		return r.next, nil
	}
	var messages []proto.Message
	for {
		message, err := r.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	return func() (message proto.Message, _ error) {
		if len(messages) == 0 {
			return nil, io.EOF
		}
		message, messages = messages[0], messages[1:]
		return message, nil
	}, nil
}

func (r *requests) next() (message proto.Message, err error) {
	r.count++
	read := r.nextOfStream
	if !r.method.IsStreamingClient() {
		read = r.theOnly
	}
	text, err := read()
	if errors.Is(err, io.EOF) {
		return nil, io.EOF
	}
	switch {
	case err != nil && r.input.inArray && r.method.IsStreamingClient():
		return nil, usageError("the array of requests: %w", err)
	case err != nil:
		return nil, usageError("request %d: %w", r.count, err)
	}
	if message, err = r.schema.Decode(r.method.Input(), text); err != nil {
		return nil, r.explain(text)
	}
	return message, nil
}

// explain decodes a bad request again at its place in the source, so that the error has the source's line numbers.
func (r *requests) explain(text json.RawMessage) error {
	at := locate(r.input.sources, r.start)
	_, err := r.schema.Decode(r.method.Input(), at.indent(text))
	if at.name == "" {
		return usageError("request %d: %w", r.count, err)
	}
	return usageError("request %d: in %s: %w", r.count, at.name, err)
}

func (r *requests) theOnly() (json.RawMessage, error) {
	if r.count > 1 {
		return nil, io.EOF
	}
	text, err := r.input.only("more input follows it, and the method takes only one request")
	r.start = r.input.start
	switch {
	case errors.Is(err, io.EOF):
		return json.RawMessage("{}"), nil
	case r.isArrayOfRequests(text):
		return nil, errors.New("it is an array, and the method takes only one request; remove the brackets")
	}
	return text, err
}

func (r *requests) nextOfStream() (text json.RawMessage, err error) {
	for len(r.elements) == 0 {
		text, err = r.input.next()
		if r.start, r.array, r.skip = r.input.start, text, 0; !r.isArrayOfRequests(text) {
			return text, err
		}
		if err := json.Unmarshal(text, &r.elements); err != nil {
			return nil, err
		}
	}
	text, r.elements = r.elements[0], r.elements[1:]
	// Only a bracket or a comma, and white space, come between the previous element and this one.
	gap := r.skip + 1 + bytes.Index(r.array[r.skip+1:], text)
	r.start, r.array, r.skip = r.start.after(r.array[:gap]), r.array[gap:], len(text)
	return text, nil
}

// isArrayOfRequests is false for the two messages whose own JSON can be an array.
func (r *requests) isArrayOfRequests(text json.RawMessage) bool {
	name := r.method.Input().FullName()
	return len(text) > 0 && text[0] == '[' && name != "google.protobuf.ListValue" && name != "google.protobuf.Value"
}
