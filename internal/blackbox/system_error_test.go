package blackbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// errorList answers Is and As for its member without Unwrap, as some libraries' lists of errors do.
type errorList struct{ error }

func (e errorList) Is(target error) bool { return errors.Is(e.error, target) }
func (e errorList) As(target any) bool   { return errors.As(e.error, target) }

// systemErrors are what a handler fails with, by name, and what its caller should see.
var systemErrors = map[string]struct {
	err  error
	code codes.Code
	is   error
}{
	"ENOTSUP":          {&fs.PathError{Op: "setxattr", Path: "f", Err: syscall.ENOTSUP}, codes.Unknown, nil},
	"ENOSYS":           {syscall.ENOSYS, codes.Unknown, nil},
	"EOPNOTSUPP":       {&net.OpError{Op: "listen", Err: os.NewSyscallError("bind", syscall.EOPNOTSUPP)}, codes.Unknown, nil},
	"no links":         {&os.LinkError{Op: "link", Err: errors.ErrUnsupported}, codes.Unknown, nil},
	"HTTP":             {http.ErrNotSupported, codes.Unknown, nil},
	"in a list":        {errorList{syscall.ENOTSUP}, codes.Unknown, nil},
	"joined":           {errors.Join(syscall.ENOENT, syscall.ENOTSUP), codes.Unknown, fs.ErrNotExist},
	"declared as well": {errors.Join(syscall.ENOTSUP, errors.ErrUnsupported), codes.Unimplemented, errors.ErrUnsupported},
	"declared in list": {errorList{errors.ErrUnsupported}, codes.Unimplemented, errors.ErrUnsupported},
	"ENOENT":           {&fs.PathError{Op: "open", Path: "f", Err: syscall.ENOENT}, codes.Unknown, fs.ErrNotExist},
	"EEXIST":           {syscall.EEXIST, codes.Unknown, fs.ErrExist},
	"EACCES":           {syscall.EACCES, codes.Unknown, fs.ErrPermission},
	"closed":           {fs.ErrClosed, codes.Unknown, fs.ErrClosed},
	"invalid":          {fs.ErrInvalid, codes.Unknown, fs.ErrInvalid},
	"ETIMEDOUT":        {syscall.ETIMEDOUT, codes.Unknown, nil},
	"read timeout":     {os.ErrDeadlineExceeded, codes.Unknown, os.ErrDeadlineExceeded},
	"dial timeout":     {expiredDial(), codes.DeadlineExceeded, context.DeadlineExceeded},
}

// expiredDial returns package net's error for a deadline that had passed before the dial began.
func expiredDial() error {
	return errOf((&net.Dialer{Deadline: time.Unix(1, 0)}).Dial("unix", "never-dialled"))
}

func init() {
	moreOps["system-error"] = func(_ *probe, _ context.Context, req *message) (*message, error) {
		return nil, fmt.Errorf("save: %w", systemErrors[req.GetText()].err)
	}
}

func TestSystemErrorsAreOrdinaryFailures(t *testing.T) {
	onEveryCarrier(t, func(r *rig) {
		client, _ := r.launch("", goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
		for name, want := range systemErrors {
			req := &message{Op: "system-error", Text: name}
			for route, err := range map[string]error{
				"directly":      errOf(client.Do(r.ctx, req)),
				"from a stream": client.Down(r.ctx, req, func(*message) error { return nil }),
				"passed on":     errOf(client.Do(r.ctx, &message{Op: "callback", Inner: req})),
			} {
				r.says(err, "save: "+strings.ReplaceAll(want.err.Error(), "\n", `\n`))
				r.check(status.Code(err) == want.code, "%s, %s: the code is %v, want %v", name, route, status.Code(err), want.code)
				for _, target := range []error{
					errors.ErrUnsupported, context.DeadlineExceeded, os.ErrDeadlineExceeded, fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrClosed, fs.ErrInvalid,
				} {
					got := errors.Is(err, target)
					r.check(got == errors.Is(want.is, target), "%s, %s: errors.Is with %q is %t", name, route, target, got)
				}
			}
		}
	})
}

func TestSharedReaderKeepsItsFailure(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("")
	read := func(failure error) error {
		readers, lease := r.shareReader(plugin, iotest.ErrReader(failure))
		defer lease.Release()
		return errOf(client.Do(r.ctx, &message{Op: "read", Readers: readers}))
	}
	r.is(read(syscall.EACCES), fs.ErrPermission)
	equal(r, status.Code(read(syscall.ENOTSUP)), codes.Unknown)
	r.says(read(fmt.Errorf("read the header: %w", io.EOF)), "read the header: EOF")
}

func TestFailureThatWrapsEOFKeepsItsText(t *testing.T) {
	r := newRig(t)
	cause := &fs.PathError{Op: "read", Path: "header", Err: io.EOF}
	failure := errors.Join(cause, errNotFound)
	local := goplugin.Converse(r.ctx, func(context.Context, func() (*message, error), func(*message) error) error { return failure })
	client, _ := r.launch("")
	remote := goplugin.Converse(r.ctx, func(ctx context.Context, _ func() (*message, error), send func(*message) error) error {
		return client.Both(ctx, func() (*message, error) { return nil, failure }, send)
	})
	for _, conversation := range []*goplugin.Conversation[message, message]{local, remote} {
		for _, err := range []error{errOf(conversation.Recv()), conversation.Send(&message{}), conversation.Close()} {
			r.says(err, failure.Error())
			r.isNot(err, io.EOF)
			r.is(err, io.ErrUnexpectedEOF)
			r.is(err, errNotFound)
			equal(r, as[*fs.PathError](r, err), cause)
		}
	}

	// Neither of a stream's callbacks may end it cleanly with such a failure.
	r.is(errOf(client.Up(r.ctx, func() (*message, error) { return nil, failure })), errNotFound)
	r.is(client.Down(r.ctx, &message{Number: 1}, func(*message) error { return failure }), errNotFound)
	var last error
	for _, err := range goplugin.Iterate(r.ctx, func(context.Context, *message, func(*message) error) error { return failure }, &message{}) {
		last = err
	}
	r.says(last, failure.Error())
}
