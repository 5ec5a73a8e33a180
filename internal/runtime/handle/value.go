package handle

import (
	"cmp"
	"io"
	"os"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// Value is what a handle refers to. It has a reader, a writer or services. If it has services
// beside one of the others, closing it closes only the services.
type Value struct {
	Reader   io.Reader
	Writer   io.Writer
	Services *conn.Services

	// Ended, if it is set, runs when the handle has ended, for any reason.
	Ended func()
	// Incidental means that the handle does not itself keep the plugin in use. A call does, or the
	// receiver does for as long as the handle matters.
	Incidental bool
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
