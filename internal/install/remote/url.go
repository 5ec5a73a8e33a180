package remote

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// CheckURL allows HTTPS, and plain HTTP only where it does not leave this machine.
func CheckURL(target *url.URL) error {
	if target.Host != "" && (target.Scheme == "https" || target.Scheme == "http" && isLoopback(target)) {
		return nil
	}
	return fmt.Errorf("%s is refused: use https://, or http:// on loopback only", Show(target))
}

// checkReference also keeps a remote server from directing requests at this machine's own services.
func checkReference(from, to *url.URL) error {
	if isThisMachine(to) && !isThisMachine(from) {
		return fmt.Errorf("%s is refused: %s is not on this machine, and may not refer to it", Show(to), from.Host)
	}
	return CheckURL(to)
}

func isLoopback(target *url.URL) bool {
	ip, err := netip.ParseAddr(target.Hostname())
	return strings.EqualFold(target.Hostname(), "localhost") || err == nil && ip.IsLoopback()
}

// isThisMachine adds the other spellings that usually lead here, but are not sure enough to allow
// plain HTTP.
func isThisMachine(target *url.URL) bool {
	host := strings.ToLower(strings.TrimSuffix(target.Hostname(), "."))
	ip, err := netip.ParseAddr(host)
	return strings.HasSuffix("."+host, ".localhost") || err == nil && (ip.IsLoopback() || ip.Unmap().IsUnspecified())
}

// Show returns a URL without the parts that may be secret. A download's query often is.
func Show(target *url.URL) string {
	return (&url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path}).String()
}

var (
	userInURL  = regexp.MustCompile(`(://)[^/\s"]*@`)
	queryInURL = regexp.MustCompile(`(/[^\s"?]*)\?[^\s"]+`)
)

// secrets are the credentials that a client has sent, which a server could echo in an error.
type secrets struct {
	mu     sync.Mutex
	values []string
}

func (s *secrets) add(values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range values {
		if value != "" && !slices.Contains(s.values, value) {
			s.values = append(s.values, value)
		}
	}
}

// Redact removes credentials, and the queries of URLs, from the text of another library's error.
// It also escapes that text, which may quote a server.
func (c *Client) Redact(err error) error {
	if err == nil {
		return nil
	}
	text := queryInURL.ReplaceAllString(userInURL.ReplaceAllString(err.Error(), "$1"), "$1")
	c.secrets.mu.Lock()
	defer c.secrets.mu.Unlock()
	for _, secret := range c.secrets.values {
		text = strings.ReplaceAll(text, secret, "[redacted]")
	}
	text = plaintext.Line(text)
	if text == err.Error() {
		return err
	}
	return &redactedError{text, err}
}

// redactedError answers errors.Is for its cause, but does not unwrap to the text that it hides.
type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string        { return e.text }
func (e *redactedError) Is(target error) bool { return errors.Is(e.cause, target) }
