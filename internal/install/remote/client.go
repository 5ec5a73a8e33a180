// Package remote speaks HTTP to registries and mirrors. It decides which URLs may be fetched,
// where credentials go, and what is tried again, and it keeps secrets out of errors.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
)

// MaxDocument bounds what is read into memory: JSON, sums, a signature or a key.
const MaxDocument = 16 << 20

const maxRedirects = 10

// Config is what a [Client] needs. The zero value is usable.
type Config struct {
	// Transport makes each single request. The default is [NewTransport].
	Transport http.RoundTripper
	// Logger is told of each retry, and of what servers have to say.
	Logger *slog.Logger
}

// Client is safe for concurrent use.
type Client struct {
	http *http.Client
	// once makes a single request, with no retry and no redirect.
	once      http.RoundTripper
	logger    *slog.Logger
	secrets   secrets
	closeIdle func()
	// tokens maps a host, as [release.NormalHost] spells it, to its token.
	tokens func() (map[string]string, error)
	// unreadableLogins maps an OCI registry's host to why Docker's credentials for it are of no use.
	unreadableLogins sync.Map
	// noticed has the notices that have been shown.
	noticed sync.Map
}

// New returns a client. It reads no credentials until they are needed.
func New(config Config) *Client {
	c := &Client{logger: cmp.Or(config.Logger, slog.Default()), closeIdle: func() {}, tokens: sync.OnceValues(readTokens)}
	if config.Transport == nil {
		transport := NewTransport()
		config.Transport, c.closeIdle = transport, transport.CloseIdleConnections
	}
	c.once = watchdog{config.Transport, stallTimeout}
	c.http = &http.Client{Transport: c.withRetries(), CheckRedirect: checkRedirect}
	return c
}

// Close ends the connections that the client has kept open.
func (c *Client) Close() { c.closeIdle() }

// checkRedirect is stricter than net/http, which passes credentials on to a subdomain or to another
// port.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) > maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	next.Header.Del("Referer") // The URL before may be signed.
	if first := earlier[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		next.Header.Del("Authorization")
		if next.Body != nil && next.Method == http.MethodPost {
			return errors.New("a request that may hold credentials was redirected to another host")
		}
	}
	return checkReference(earlier[len(earlier)-1].URL, next.URL)
}

// Document is the body of a response.
type Document struct {
	// URL is where the document came from, after any redirect.
	URL    *url.URL
	Header http.Header
	Body   []byte
}

// Resolve returns the URL that a reference in the document stands for.
func (d Document) Resolve(reference string) (*url.URL, error) {
	target, err := d.URL.Parse(reference)
	if err != nil || reference == "" {
		return nil, fmt.Errorf("%s has a URL that is missing or malformed", Show(d.URL))
	}
	return target, checkReference(d.URL, target)
}

// Notice shows, once, what a server has to say about a plugin, such as that the plugin has moved.
func (c *Client) Notice(plugin, text string) {
	text = fmt.Sprintf("%.1000s", c.Redact(errors.New(text)))
	if _, shown := c.noticed.LoadOrStore([2]string{plugin, text}, true); !shown {
		c.logger.Warn("the source has a warning", "plugin", plugin, "warning", text)
	}
}

// Get reads a small document. A status other than 200 is a [*StatusError].
func (c *Client) Get(ctx context.Context, target *url.URL, access Access) (doc Document, err error) {
	err = c.Resume(ctx, func(ctx context.Context) error {
		response, err := c.Open(ctx, target, access)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }() // It is only read.
		body, err := io.ReadAll(io.LimitReader(response.Body, MaxDocument+1))
		if err != nil {
			return fmt.Errorf("%s: %w", Show(target), err)
		} else if len(body) > MaxDocument {
			return fmt.Errorf("%s is larger than the limit of %d MiB", Show(target), MaxDocument>>20)
		}
		doc = Document{URL: response.Request.URL, Header: response.Header, Body: body}
		return nil
	})
	return doc, err
}

// Open starts a download. A status other than 200 is a [*StatusError].
func (c *Client) Open(ctx context.Context, target *url.URL, access Access) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid URL", Show(target))
	}
	access.apply(request)
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("%s: %w", Show(target), failure.Err) // The outer error has the whole URL.
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close() // The body is not shown, since it could echo the token.
		return nil, &StatusError{Code: response.StatusCode, url: Show(response.Request.URL), hint: hintFor(response, access)}
	}
	return response, nil
}

// StatusError is a response other than 200.
type StatusError struct {
	Code      int
	url, hint string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s: %d %s%s", e.url, e.Code, http.StatusText(e.Code), e.hint)
}

// StatusOf returns the status code of the response that err stands for, or zero.
func StatusOf(err error) int {
	if failure, ok := errors.AsType[*StatusError](err); ok {
		return failure.Code
	}
	return 0
}

func hintFor(response *http.Response, access Access) string {
	request := response.Request
	lacksToken := !access.HasToken() && access.advice != ""
	wait, isLimited := retryAfter(response)
	switch code := response.StatusCode; {
	case isLimited && lacksToken && request.Header.Get(GitHubVersionHeader) != "":
		return fmt.Sprintf("; the server asks to try again in %v; for a higher rate limit, %s", wait, access.advice)
	case isLimited && wait > 0:
		return fmt.Sprintf("; the server asks to try again in %v", wait)
	case code == http.StatusNotFound && lacksToken:
		return "; if it is private, " + access.advice
	case code != http.StatusUnauthorized && code != http.StatusForbidden:
		return ""
	case access.host == "":
		return "; the protocol sends no token for a download, so the server must give a public or a signed URL"
	case request.Header.Get("Authorization") != "":
		return "; check " + access.name
	case !SameHost(request.URL.Host, access.host):
		return "; a token does not follow a redirect to another host, so name the host that serves the files"
	}
	return "; " + access.advice
}
