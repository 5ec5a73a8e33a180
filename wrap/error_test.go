package wrap_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

var errUnexported = errors.New("not found")

var failures = map[string]error{
	"text":   errUnexported,
	"lines":  errors.New("two\nlines \x1b[0m \xff"),
	"long":   errors.New(strings.Repeat("long", 1<<19)),
	"path":   &fs.PathError{Op: "open", Path: "a", Err: syscall.ENOENT},
	"link":   fmt.Errorf("move: %w", &os.LinkError{Op: "rename", Old: "a", New: "b", Err: fs.ErrExist}),
	"net":    &net.OpError{Op: "read", Net: "tcp", Addr: &net.TCPAddr{IP: net.IP{10, 0, 0, 1}, Port: 1}, Err: os.ErrDeadlineExceeded},
	"number": &strconv.NumError{Func: "Atoi", Num: "x", Err: strconv.ErrSyntax},
	"own":    exact.NewQuotaError(5, fs.ErrPermission),
	"joined": errors.Join(io.EOF, fmt.Errorf("then: %w", exact.NewQuotaError(6, nil))),
	"status": status.Error(codes.NotFound, "gone"),
}

// failing fails with the error that it is told to: beside a result if the name has a plus.
var failing = subject{
	count: func(name string) (int, error) {
		return strings.Count(name, "+"), failures[strings.TrimSuffix(name, "+")]
	},
	pass: func(r io.Reader) (io.Reader, error) {
		name, err := io.ReadAll(r)
		return iotest.ErrReader(failures[string(name)]), err
	},
}

// behaviour is all that callers commonly ask of an error.
func behaviour(err error) string {
	path, _ := errors.AsType[*fs.PathError](err)
	link, _ := errors.AsType[*os.LinkError](err)
	number, _ := errors.AsType[*strconv.NumError](err)
	quota, _ := errors.AsType[*exact.QuotaError](err)
	timed, isNet := err.(net.Error) //nolint:errorlint // Callers do this.
	return fmt.Sprintf("%.80q %d", err, len(err.Error())) + fmt.Sprintln(path, link, number, quota, isNet, isNet && timed.Timeout(),
		os.IsNotExist(err), status.Code(err), errors.Unwrap(err), errors.Is(err, io.EOF), errors.Is(err, fs.ErrPermission))
}

func TestOwnErrors(t *testing.T) {
	s, _ := goplugintest.Launch(t, exactplugin.SubjectSpec, goplugintest.Subprocess("failing"))
	for name, want := range failures {
		for results, suffix := range []string{"", "+"} {
			n, err := s.Count(name + suffix)
			equal(t, "the result", n, results)
			equal(t, name+suffix, behaviour(err), behaviour(want))
		}
		if name != "long" {
			_, err := must(s.Pass(strings.NewReader(name)))(t).Read(make([]byte, 1))
			equal(t, name+" from a reader", behaviour(err), behaviour(want))
		}
	}
	_, first := s.Count("text")
	_, second := s.Count("text")
	equal(t, "whether two copies of one error match", errors.Is(first, second), true)

	_, err := s.Pass(iotest.ErrReader(errUnexported))
	equal(t, "whether an error came back as itself", err == errUnexported, true) //nolint:errorlint // As above.
}

func TestResultsBesideAnErrorAreAFailure(t *testing.T) {
	var client, server error
	intercept := goplugin.WithMiddleware(goplugin.Middleware{
		UnaryServer: func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, _ error) {
			resp, server = handle(ctx, req.(*exactplugin.CountRequest))
			return resp, server
		},
	})
	for _, opts := range [][]goplugin.LaunchOption{nil, {watch(func(_ any, err error) { client = err })}} {
		program := goplugintest.InProcess(exactplugin.BindSubject(failing), intercept)
		s, plugin := goplugintest.Launch(t, exactplugin.SubjectSpec, program, opts...)
		n, err := s.Count("status+")
		equal(t, "the result", n, 1)
		equal(t, "the code", status.Code(err), codes.NotFound)
		equal(t, "the totals", plugin.Stats().Calls, goplugin.CallTotals{Failed: 1})
	}
	equal(t, "what the interceptors saw", []codes.Code{status.Code(client), status.Code(server)}, []codes.Code{codes.NotFound, codes.NotFound})
}

func TestHostConcealsPanics(t *testing.T) {
	other, _ := serveSubject(t, subject{count: func(string) (int, error) { panic("the password") }})
	host := hostSubject(t, subject{count: func(how string) (int, error) {
		_, err := other.Count("")
		wantError(t, err, "the password")
		if how == "within" {
			return 1, exact.NewQuotaError(1, err)
		}
		return len(how), fmt.Errorf("ask another plugin: %w", err)
	}})
	var walk func(err error) string
	walk = func(err error) string {
		if err == nil {
			return ""
		}
		return fmt.Sprintf("%v %+v ", err, status.Convert(err).Proto()) + walk(errors.Unwrap(err))
	}
	for _, how := range []string{"", "beside", "within"} {
		_, err := host.Count(how)
		if all := walk(err); strings.Contains(all, "password") || !strings.Contains(all, "Subject.Count failed") {
			t.Errorf("with %q the plugin saw %s, want only that the call failed", how, all)
		}
	}
}
