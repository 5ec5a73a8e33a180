package fault

import (
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"slices"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Hosts read the code Unimplemented as "the plugin has no such method", and often carry on without
// that method. The functions here keep a method that exists, and has failed, from getting that code.

// declaresUnsupported is errors.Is(err, errors.ErrUnsupported), except that it ignores errors from
// the system. ENOTSUP and ENOSYS match that target too, but describe a file system or a kernel.
func declaresUnsupported(err error) bool {
	//nolint:errorlint // This function walks the tree of errors itself.
	switch err.(type) {
	case nil, syscall.Errno, *fs.PathError, *os.LinkError, *os.SyscallError, *net.OpError:
		return false
	}
	if err == errors.ErrUnsupported { //nolint:errorlint // As above.
		return true
	}
	if matcher, ok := err.(interface{ Is(error) bool }); ok && matcher.Is(errors.ErrUnsupported) {
		// Some lists of errors answer Is for their members, so the match may still be the system's.
		errno, _ := errors.AsType[syscall.Errno](err)
		if !errno.Is(errors.ErrUnsupported) && !errors.Is(err, http.ErrNotSupported) {
			return true
		}
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), declaresUnsupported)
	}
	return declaresUnsupported(errors.Unwrap(err))
}

// LacksMethod reports whether the error of a method's handler means that the method is not implemented.
func LacksMethod(err error, path string) bool {
	return err != nil && statusOf(err).Code() == codes.Unimplemented && !isFromOtherMethod(err, path)
}

// isFromOtherMethod reports whether a handler is passing on the error of a call that it made to a method
// of another name. A handler that calls a method of its own name is a proxy, and speaks for that method.
func isFromOtherMethod(err error, path string) bool {
	nested, ok := errors.AsType[*Status](err)
	if !ok || nested.method == "" {
		return false
	}
	_, called := wire.Split(nested.method)
	_, served := wire.Split(path)
	return called != served
}

// ForForeignCaller adapts an encoded error for a caller that is not built with goplugin and goes by the
// code alone. If it is only a nested call that was not implemented, the code becomes Unknown.
func ForForeignCaller(err error, path string) error {
	if status.Code(err) != codes.Unimplemented || !isFromOtherMethod(err, path) {
		return err
	}
	message := status.Convert(err).Proto()
	message.Code, message.Message = int32(codes.Unknown), Clip(err.Error(), maxErrorText)
	return status.ErrorProto(message)
}
