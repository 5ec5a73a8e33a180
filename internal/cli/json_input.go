package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// jsonValue is one value of JSON that a person wrote or saved.
type jsonValue struct {
	text json.RawMessage
	// source is the name of its file. It is empty for an argument.
	source string
}

// jsonSource returns the next value, or io.EOF after the last.
type jsonSource func() (jsonValue, error)

// streamJSON splits text into values, each as soon as it has been read.
func streamJSON(input io.Reader, source string) jsonSource {
	decoder := json.NewDecoder(plaintext.NewReader(input))
	return func() (jsonValue, error) {
		value := jsonValue{source: source}
		err := decoder.Decode(&value.text)
		if err == nil || errors.Is(err, io.EOF) {
			return value, err
		}
		if _, malformed := errors.AsType[*json.SyntaxError](err); !malformed && !errors.Is(err, io.ErrUnexpectedEOF) {
			return value, value.blame(err)
		}
		// A decoder's offsets are not reliable after its first value, so the bad one is read again.
		rest, _ := io.ReadAll(decoder.Buffered()) // It is in memory.
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(rest, new(json.RawMessage))); ok {
			err = fmt.Errorf("not JSON: at byte %d: %w", decoder.InputOffset()+syntax.Offset, syntax)
		}
		return value, value.blame(err)
	}
}

// blame adds the value's source to an error.
func (v jsonValue) blame(err error) error {
	if v.source == "" {
		return err
	}
	return fmt.Errorf("%s: %w", plaintext.Line(v.source), err)
}

// readArgument returns the values in an argument that is JSON, or @FILE. There is at least one.
func readArgument(arg string) (values []jsonValue, _ error) {
	data, source := []byte(arg), ""
	if path, isFile := strings.CutPrefix(arg, "@"); isFile {
		var err error
		if data, err = os.ReadFile(path); err != nil {
			return nil, plaintext.Error(err)
		}
		source = path
	}
	next := streamJSON(bytes.NewReader(data), source)
	for {
		value, err := next()
		switch {
		case errors.Is(err, io.EOF) && len(values) == 0:
			return nil, value.blame(errEmptyInput)
		case errors.Is(err, io.EOF):
			return values, nil
		case err != nil:
			return nil, err
		}
		values = append(values, value)
	}
}

var errEmptyInput = errors.New("it is empty; for a message with no fields, write {}")

// each returns a function that gives one item at a time, and then io.EOF.
func each[T any](items []T) func() (T, error) {
	return func() (item T, _ error) {
		if len(items) == 0 {
			return item, io.EOF
		}
		item, items = items[0], items[1:]
		return item, nil
	}
}
