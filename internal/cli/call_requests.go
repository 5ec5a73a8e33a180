package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// requests splits the input of a call into JSON values.
type requests struct {
	decoder *json.Decoder
	// single means that the method takes exactly one request, and taken that it has had it.
	single, taken bool
}

func (a *app) newRequests(args []string, method protoreflect.MethodDescriptor) *requests {
	r := &requests{single: !method.IsStreamingClient()}
	if slices.Equal(args, []string{"-"}) {
		args = nil
	}
	var input io.Reader = strings.NewReader(strings.Join(args, "\n"))
	// Only a stream is worth typing at a terminal.
	if file, ok := a.stdin.(*os.File); len(args) == 0 && (!r.single || !ok || !term.IsTerminal(int(file.Fd()))) {
		input = transform.NewReader(a.stdin, unicode.BOMOverride(transform.Nop))
	}
	r.decoder = json.NewDecoder(input)
	return r
}

// next returns io.EOF after the last request.
func (r *requests) next() (json.RawMessage, error) {
	if !r.single {
		return r.decode()
	}
	if r.taken {
		return nil, io.EOF
	}
	r.taken = true
	text, err := r.decode()
	if errors.Is(err, io.EOF) {
		return json.RawMessage("{}"), nil
	} else if err != nil {
		return nil, err
	}
	if _, err := r.decode(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more input follows it, and the method takes only one request")
	}
	return text, nil
}

func (r *requests) decode() (text json.RawMessage, err error) {
	if err = r.decoder.Decode(&text); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf(`not JSON: %w; write it as in '{"name": "Ada"}', with the quotes that your shell needs`, err)
	}
	return text, err
}
