package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	maxTries   = 4
	firstDelay = 250 * time.Millisecond
	// maxRetryAfter is the longest wait that a server may ask for. Beyond it, the user is told
	// instead.
	maxRetryAfter = time.Minute
)

// retrier is the outermost transport, so every request passes it, including those that libraries
// make.
type retrier struct {
	client *Client
	// again repeats only reads. It would hold an upload in memory.
	again http.RoundTripper
}

func (c *Client) withRetries() http.RoundTripper {
	return retrier{client: c, again: &retryablehttp.RoundTripper{Client: &retryablehttp.Client{
		// The outer client follows redirects, and decides where credentials go.
		HTTPClient:   &http.Client{Transport: c.once, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		RetryMax:     maxTries - 1,
		RetryWaitMin: firstDelay,
		RetryWaitMax: maxRetryAfter,
		Backoff:      retryablehttp.DefaultBackoff,
		CheckRetry:   shouldRetry,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		RequestLogHook: func(_ retryablehttp.Logger, request *http.Request, retries int) {
			if retries > 0 {
				c.logger.Warn("a request failed, and is being tried again", "url", Show(request.URL), "try", retries+1)
			}
		},
	}}}
}

func (r retrier) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := CheckURL(request.URL); err != nil {
		if request.Body != nil {
			_ = request.Body.Close() // A transport must, even when it fails.
		}
		return nil, err
	}
	if _, credential, ok := strings.Cut(request.Header.Get("Authorization"), " "); ok {
		r.client.secrets.add(credential)
	}
	if request.Method == http.MethodGet || request.Method == http.MethodHead {
		return r.again.RoundTrip(request)
	}
	return r.client.once.RoundTrip(request)
}

func shouldRetry(ctx context.Context, response *http.Response, err error) (bool, error) {
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	if isLookup && lookup.IsNotFound || lacksTLS(err) || response != nil && retryAfter(response) > maxRetryAfter {
		return false, nil
	}
	return retryablehttp.DefaultRetryPolicy(ctx, response, err)
}

// lacksTLS reports whether a server answered a TLS handshake in plain HTTP.
func lacksTLS(err error) bool {
	_, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok || errors.Is(err, http.ErrSchemeMismatch)
}

// retryAfter returns how long a response asks the client to wait, or zero.
func retryAfter(response *http.Response) time.Duration {
	header := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if when, err := http.ParseTime(header); err == nil {
		return time.Until(when).Round(time.Second)
	}
	return 0
}

// Resume runs a download again from its start if its body breaks off, which no transport can do for
// it.
func (c *Client) Resume(ctx context.Context, download func() error) error {
	for try := 1; ; try++ {
		err := download()
		if !errors.Is(err, errBroken) || try == maxTries || ctx.Err() != nil {
			return err
		}
		c.logger.Warn("a download is being started again", "reason", c.Redact(err).Error(), "try", try+1)
	}
}
