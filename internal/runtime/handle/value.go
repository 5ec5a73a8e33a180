package handle

import (
	"cmp"
	"io"
	"os"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// Value is what a handle refers to. One of its first three fields is set.
type Value struct {
	Reader   io.Reader
	Writer   io.Writer
	Services *conn.Services

	// Orphaned, if it is set, runs in place of Close for a given value that its receiver cannot close.
	Orphaned func()
	// Ended, if it is set, runs when the handle has ended, for any reason.
	Ended func()
	// Incidental means that a call or another handle keeps the plugin in use for as long as this
	// handle matters, so that this handle need not.
	Incidental bool
	// Spent, if it is set, reports whether the receiver has probably finished with a value that it
	// has no way to close. The handle stays valid, but no longer postpones an idle stop.
	Spent func() bool
}

// close closes whatever can be closed, and returns the first error.
func (v Value) close() error {
	if v.Services == nil {
		return cmp.Or(CloseValue(v.Reader), CloseValue(v.Writer))
	}
	var first error
	for _, impl := range v.Services.Impls() {
		first = cmp.Or(first, CloseValue(impl))
	}
	return first
}

// CloseValue closes a value on behalf of the other side, if the value is an [io.Closer]. The standard
// streams are only ever lent, since the rest of the program needs them.
func CloseValue(value any) error {
	closer, ok := value.(io.Closer)
	if !ok {
		return nil
	}
	if file, ok := value.(*os.File); ok && isStandard(file) {
		return nil
	}
	return closer.Close()
}

// isStandard also knows a stream by its descriptor, since a program may have replaced the variable.
func isStandard(file *os.File) bool {
	if file == os.Stdin || file == os.Stdout || file == os.Stderr {
		return true
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return false
	}
	standard := false
	_ = raw.Control(func(descriptor uintptr) { standard = descriptor <= 2 }) // It fails only for a closed file.
	return standard
}
