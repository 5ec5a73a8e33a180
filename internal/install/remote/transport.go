package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// stallTimeout is how long a server may say nothing. A slow download has no deadline while it
// moves.
const stallTimeout = time.Minute

var (
	errStalled = errors.New("the server stopped answering")
	// errBroken marks a body that ended early, and so is worth fetching again.
	errBroken = errors.New("the download broke off")
)

// NewTransport returns a transport that uses the proxies that the environment names now.
func NewTransport() *http.Transport {
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	return &http.Transport{
		Proxy:               func(request *http.Request) (*url.URL, error) { return proxyFor(request.URL) },
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: 20 * time.Second,
		IdleConnTimeout:     30 * time.Second,
	}
}

// watchdog fails a download that makes no progress.
type watchdog struct {
	next    http.RoundTripper
	timeout time.Duration
}

func (w watchdog) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodPut || request.Method == http.MethodPatch {
		return w.next.RoundTrip(request) // A server is rightly silent for as long as an upload takes.
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(w.timeout, func() { cancel(errStalled) })
	response, err := w.next.RoundTrip(request.WithContext(ctx))
	timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, causeOf(ctx, err)
	}
	response.Request = request
	response.Body = &watchedBody{ctx: ctx, cancel: cancel, body: response.Body, timer: timer, timeout: w.timeout}
	return response, nil
}

func causeOf(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

type watchedBody struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	body    io.ReadCloser
	timer   *time.Timer
	timeout time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.body.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", errBroken, causeOf(b.ctx, err))
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
