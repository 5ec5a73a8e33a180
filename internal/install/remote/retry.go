package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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

// GitHubVersionHeader marks a request to GitHub's API, which has its own ways to say "slow down".
const GitHubVersionHeader = "X-Github-Api-Version"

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
		Backoff:      c.backoff,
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

func shouldRetry(ctx context.Context, response *http.Response, failure error) (bool, error) {
	lookup, isLookup := errors.AsType[*net.DNSError](failure)
	wait, isLimited := retryAfter(response)
	if isLookup && lookup.IsNotFound || lacksTLS(failure) || wait > maxRetryAfter {
		return false, nil
	}
	retry, err := retryablehttp.DefaultRetryPolicy(ctx, response, failure)
	return err == nil && (retry || isLimited) && mayTryAgain(ctx), err
}

func (c *Client) backoff(least, most time.Duration, retries int, response *http.Response) time.Duration {
	wait, isLimited := retryAfter(response)
	if !isLimited {
		return retryablehttp.DefaultBackoff(least, most, retries, nil)
	}
	if wait > time.Second {
		c.logger.Warn("the server has asked for a pause", "wait", wait)
	}
	return wait
}

// lacksTLS reports whether a server answered a TLS handshake in plain HTTP.
func lacksTLS(err error) bool {
	_, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok || errors.Is(err, http.ErrSchemeMismatch)
}

// retryAfter returns how long a refusal asks the client to wait, if it does ask. The response may
// be nil.
func retryAfter(response *http.Response) (_ time.Duration, isLimited bool) {
	limits := []int{http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable}
	if response == nil || !slices.Contains(limits, response.StatusCode) {
		return 0, false
	}
	header := response.Header
	until := func(when time.Time) time.Duration {
		now, err := http.ParseTime(header.Get("Date")) // This machine's clock may differ.
		if err != nil {
			now = time.Now()
		}
		return max(0, when.Sub(now).Round(time.Second))
	}
	seconds, err := strconv.ParseUint(header.Get("Retry-After"), 10, 31)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, true
	}
	if when, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return until(when), true
	}
	reset, err := strconv.ParseInt(header.Get("X-Ratelimit-Reset"), 10, 64)
	if err == nil && header.Get("X-Ratelimit-Remaining") == "0" {
		return until(time.Unix(reset, 0)), true
	}
	// GitHub may ban a client that comes back within a minute of a limit that names no time.
	if response.StatusCode == http.StatusTooManyRequests && response.Request.Header.Get(GitHubVersionHeader) != "" {
		return maxRetryAfter + time.Second, true
	}
	return 0, false
}

// failuresKey is the context's key for a download's count of failures. Failed requests and broken
// bodies are tried again at different levels, and would multiply if each level counted its own.
type failuresKey struct{}

// mayTryAgain counts a failure. Outside [Client.Resume], the transport's own bound is the only one.
func mayTryAgain(ctx context.Context) bool {
	failures, ok := ctx.Value(failuresKey{}).(*atomic.Int32)
	return !ok || failures.Add(1) < maxTries
}

// Resume runs a download again from its start if its body breaks off, which no transport can do for
// it. The download must make its requests with the context that it is given.
func (c *Client) Resume(ctx context.Context, download func(context.Context) error) error {
	if ctx.Value(failuresKey{}) == nil {
		ctx = context.WithValue(ctx, failuresKey{}, new(atomic.Int32))
	}
	for {
		err := download(ctx)
		if !errors.Is(err, errBroken) || ctx.Err() != nil || !mayTryAgain(ctx) {
			return err
		}
		c.logger.Warn("a download is being started again", "reason", c.Redact(err).Error())
	}
}
