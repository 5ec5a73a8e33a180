// Package failure describes a Go error so that another process can make one that behaves the same:
// in its text, and under ==, [errors.Is], [errors.As], [errors.Unwrap] and the usual type
// assertions.
package failure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// maxDepth bounds a chain of wrapped errors, each of which repeats the text of those below it.
// The error at that depth still matches the sentinels further down.
const maxDepth = 100

// Sentinels are those that need no registration, beside the runtime's. Their names are part of the
// wire format.
var Sentinels = map[string]error{
	"context.canceled":          context.Canceled,
	"context.deadline_exceeded": context.DeadlineExceeded,
	"errors.unsupported":        errors.ErrUnsupported,
	"filepath.bad_pattern":      filepath.ErrBadPattern,
	"fs.skip_all":               fs.SkipAll,
	"fs.skip_dir":               fs.SkipDir,
	"io.eof":                    io.EOF,
	"io.no_progress":            io.ErrNoProgress,
	"io.short_buffer":           io.ErrShortBuffer,
	"net.closed":                net.ErrClosed,
	"net.write_to_connected":    net.ErrWriteToConnected,
	"os.no_deadline":            os.ErrNoDeadline,
	"os.process_done":           os.ErrProcessDone,
	"path.bad_pattern":          path.ErrBadPattern,
	"strconv.range":             strconv.ErrRange,
	"strconv.syntax":            strconv.ErrSyntax,
}

// Error has the fields of the generated message Error.
type Error struct {
	Message string
	Code    uint32
	// Sentinels names those that the error matches. One that is wrapped in another names only its
	// own.
	Sentinels []string
	// Type is a sentinel's name if the error is that very one, and otherwise the Go type.
	// It is empty from another language, and from earlier releases.
	Type string
	// Fields holds those of a type of the standard library.
	Fields map[string]string
	Wraps  []Error
	// Joins is set if Unwrap returns a list.
	Joins bool
	// Timeout and Temporary are what the error's methods of those names return, if it has them.
	Timeout, Temporary *bool
	// Origin is a number by which the process that made the error knows it, and Returned says that
	// it is going back.
	Origin   uint64
	Returned bool
	// Value is set for an error of a declared type.
	Value Value
}

// Value is an error that crosses field by field.
type Value interface{ error }

// Codec describes errors and rebuilds them.
type Codec struct {
	Sentinels map[string]error
	// Text returns as much of an error's text as the other side may be shown.
	Text func(error) string
	// Declared holds the types that cross as a [Value].
	Declared map[reflect.Type]bool
}

// Describe takes an error that is not nil.
func (c Codec) Describe(err error) *Error {
	described := c.describe(err, 0)
	described.Code = uint32(fault.CodeOf(err))
	described.Sentinels = c.matching(func(sentinel error) bool { return errors.Is(err, sentinel) })
	return &described
}

func (c Codec) matching(matches func(sentinel error) bool) []string {
	var names []string
	for name, sentinel := range c.Sentinels {
		if sentinel != nil && matches(sentinel) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

//nolint:errorlint // This function walks the tree of errors itself.
func (c Codec) describe(err error, depth int) Error {
	if copied, ok := err.(interface{ remote() *remote }); ok && depth < maxDepth {
		return c.describeCopy(copied.remote(), depth)
	}
	described := Error{Message: c.Text(err), Type: fmt.Sprintf("%T", err)}
	if reflect.ValueOf(err).Comparable() {
		if names := c.matching(func(sentinel error) bool { return err == sentinel }); len(names) > 0 {
			described.Type, described.Sentinels = names[0], names
			return described
		}
	}
	// The parts of an error would give away what its text conceals.
	if depth >= maxDepth || described.Message != err.Error() {
		described.Type = "error"
		described.Sentinels = c.matching(func(sentinel error) bool { return errors.Is(err, sentinel) })
		return described
	}
	if matcher, ok := err.(interface{ Is(error) bool }); ok {
		described.Sentinels = c.matching(matcher.Is)
	}
	if timed, ok := err.(interface{ Timeout() bool }); ok {
		described.Timeout = new(timed.Timeout())
	}
	if passing, ok := err.(interface{ Temporary() bool }); ok {
		described.Temporary = new(passing.Temporary())
	}
	var causes []error
	switch wrapper := err.(type) {
	case interface{ Unwrap() error }:
		causes = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		causes, described.Joins = wrapper.Unwrap(), true
	}
	switch fields, isStandard := fieldsOf(err); {
	case c.Declared[reflect.TypeOf(err)]:
		// Its fields hold what it wraps. To send that twice would double the size with each level.
		described.Value, causes = err, nil
	case isStandard:
		described.Fields = fields
	default:
		described.Origin = origins.remember(err, described.Message)
	}
	described.Wraps = c.describeAll(causes, depth+1)
	return described
}

func (c Codec) describeAll(causes []error, depth int) (described []Error) {
	for _, cause := range causes {
		if cause != nil {
			described = append(described, c.describe(cause, depth))
		}
	}
	return described
}

// describeCopy describes an error that came from another process as that process did.
func (c Codec) describeCopy(r *remote, depth int) Error {
	described := r.described
	described.Wraps, described.Returned = c.describeAll(r.causes, depth+1), described.Origin != 0
	if described.Type == "" {
		described.Type = "error"
	}
	return described
}

// Rebuild returns an error that is not nil.
func (c Codec) Rebuild(described *Error) error {
	if described.Returned {
		if original := origins.find(described.Origin); original != nil {
			return original
		}
	}
	if sentinel := c.Sentinels[described.Type]; sentinel != nil {
		return sentinel
	}
	r := &remote{described: *described}
	r.described.Wraps, r.described.Value = nil, nil
	for i := range described.Wraps {
		r.causes = append(r.causes, c.Rebuild(&described.Wraps[i]))
	}
	matched := map[string]error{}
	for _, name := range described.Sentinels {
		if sentinel := c.Sentinels[name]; sentinel != nil {
			matched[name] = sentinel
		}
	}
	r.sentinels = slices.Collect(maps.Values(matched))
	if described.Type == "" && len(r.causes) == 0 {
		if sentinel := bareSentinel(described.Message, r.sentinels); sentinel != nil {
			return sentinel
		}
	}
	typed := error(described.Value)
	if typed == nil {
		typed = standardError(described, r.causes)
	}
	if typed != nil {
		text, ok := textOf(typed)
		if ok && (text == described.Message || described.Message == "") {
			return typed
		}
		// A field was left out, or this system words the error in another way.
		if ok && described.Value != nil {
			r.causes = []error{typed}
		}
	}
	if code := codes.Code(described.Code); code != codes.OK && code != codes.Unknown {
		r.status = fault.New(code, "%s", described.Message)
	}
	return r.typed()
}

// textOf guards against a value that the other side has left incomplete.
func textOf(err error) (text string, ok bool) {
	defer func() { ok = recover() == nil }()
	return err.Error(), true
}

// bareSentinel returns the sentinel that a sender which names no type must have had, or nil.
// Go code compares io.EOF and its like with ==.
func bareSentinel(text string, matched []error) error {
	for _, sentinel := range matched {
		if text != "" && sentinel.Error() != text {
			continue
		}
		// One sentinel may wrap another and have its text, and then only the outer one matches
		// both.
		if !slices.ContainsFunc(matched, func(other error) bool { return !errors.Is(sentinel, other) }) {
			return sentinel
		}
	}
	return nil
}
