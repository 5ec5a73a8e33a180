package remote

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// fake answers in this process, so that no URL in these tests is ever dialled.
type fake func(http.ResponseWriter, *http.Request)

func (f fake) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	f(recorder, request)
	return recorder.Result(), request.Context().Err()
}

// newClient hides the credentials of whoever runs the tests. It returns the directory that stands for their home.
func newClient(t *testing.T, transport http.RoundTripper) (_ *Client, home string) {
	home = t.TempDir()
	for _, name := range []string{"HOME", "APPDATA", "DOCKER_CONFIG", "XDG_CONFIG_HOME"} {
		t.Setenv(name, home)
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, tokenPrefix) {
			t.Setenv(name, "")
		}
	}
	return New(Config{Transport: transport, Logger: slog.New(slog.DiscardHandler)}), home
}

func get(t *testing.T, c *Client, text string) (string, error) {
	t.Helper()
	target, err := url.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	doc, err := c.Get(t.Context(), target, c.Access(target, target.Host))
	return string(doc.Body), err
}

// wantOutcome checks a body, or else part of an error, which must show no secret.
func wantOutcome(t *testing.T, c *Client, target, want string) {
	t.Helper()
	got, err := get(t, c, target)
	if err != nil && (want == "" || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) || err == nil && got != want {
		t.Errorf("GET %s = %.80q, %v, want %q", target, got, err, want)
	}
}

// echo follows ?to=, and otherwise answers with the headers that could hold a secret.
func echo(w http.ResponseWriter, r *http.Request) {
	if to := r.URL.Query().Get("to"); to != "" {
		http.Redirect(w, r, strings.Replace(to, "itself", r.URL.String(), 1), http.StatusFound)
		return
	}
	_, _ = io.WriteString(w, r.Header.Get("Authorization")+r.Header.Get("Referer")) // A recorder cannot fail.
}

func TestWhereTokensAreFound(t *testing.T) {
	c, home := newClient(t, fake(echo))
	dir := filepath.Join(home, ".terraform.d")
	if runtime.GOOS == "windows" {
		dir = filepath.Join(home, "terraform.d")
	}
	saved := `{"credentials": {"saved.test": {"token": "saved"}, "a.test": {"token": "loses"}}}`
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "credentials.tfrc.json"), []byte(saved), 0o600)); err != nil {
		t.Fatal(err)
	}
	for name, token := range map[string]string{
		"a_test": "plain\n", "a_test:8443": "port", "my__host_test": "hyphen", "Other-Host_TEST": "case", "xn____caf__dma_test": "unicode", "bad_test": "secret\nsecret",
	} {
		t.Setenv(tokenPrefix+name, token)
	}
	for host, want := range map[string]string{
		"a.test": "Bearer plain", "A.test:443": "Bearer plain", "a.test:8443": "Bearer port", "a.test:1": "", "sub.a.test": "", "saved.test": "Bearer saved",
		"my-host.test": "Bearer hyphen", "other-host.test": "Bearer case", "café.test": "Bearer unicode", "bad.test": "",
	} {
		wantOutcome(t, c, "https://"+host+"/", want)
	}
}

func TestRedirects(t *testing.T) {
	c, _ := newClient(t, fake(echo))
	t.Setenv(tokenPrefix+"a_test", "token")
	for to, want := range map[string]string{
		"/moved": "Bearer token", "https://b.test/": "", "https://sub.a.test/": "", "https://a.test:8443/": "",
		"http://a.test/?secret": "use https://", "ftp://a.test/": "use https://", "https://127.0.0.1/": "not on this machine", "itself": "10 redirects",
		"https://0.0.0.0/": "not on this machine", "https://[::]/": "not on this machine", "https://LOCALHOST./": "not on this machine", "https://a.localhost/": "not on this machine",
	} {
		wantOutcome(t, c, "https://a.test/?to="+url.QueryEscape(to), want)
	}
	wantOutcome(t, c, "http://localhost/?to=http://[::1]/", "")
}

func TestRetries(t *testing.T) {
	for _, test := range []struct {
		status     int
		retryAfter string
		tries      int
		waited     time.Duration
		want       string
	}{
		{429, "7", 4, 21 * time.Second, "429 Too Many Requests"},
		{503, "Sat, 01 Jan 2000 00:00:30 GMT", 4, 30 * time.Second, "503"}, // The fake clock starts at that midnight.
		{429, "3600", 1, 0, "try again in 1h0m0s"},
		{500, "", 4, 1750 * time.Millisecond, "500"},
		{501, "", 1, 0, "501"},
		{404, "", 1, 0, "404"},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries, start := 0, time.Now()
			c, _ := newClient(t, fake(func(w http.ResponseWriter, _ *http.Request) {
				tries++
				w.Header().Set("Retry-After", test.retryAfter)
				http.Error(w, "secret", test.status)
			}))
			wantOutcome(t, c, "https://a.test/?secret", test.want)
			if waited := time.Since(start); tries != test.tries || waited != test.waited {
				t.Errorf("status %d: %d tries in %v, want %d in %v", test.status, tries, waited, test.tries, test.waited)
			}
		})
	}
}

// drip answers with a byte at each interval.
type drip struct {
	ctx      context.Context
	interval time.Duration
}

func (d drip) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.LimitReader(drip{request.Context(), d.interval}, 5))}, nil
}

func (d drip) Read(p []byte) (int, error) {
	select {
	case <-d.ctx.Done():
		return 0, d.ctx.Err()
	case <-time.After(d.interval):
		return copy(p, "."), nil
	}
}

func TestSilenceFailsButSlownessDoesNot(t *testing.T) {
	for _, test := range []struct {
		transport http.RoundTripper
		want      string
	}{
		{drip{interval: stallTimeout - time.Second}, "....."},
		{drip{interval: stallTimeout + time.Second}, "stopped answering"},
		{fake(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), "stopped answering"},
		{fake(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, MaxDocument+1)) }), "limit of 16 MiB"},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, _ := newClient(t, test.transport)
			wantOutcome(t, c, "https://a.test/", test.want)
		})
	}
}

func TestProxy(t *testing.T) {
	origin := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Host, r.Header.Get("Proxy-Authorization")) // The client checks what arrives.
	}))
	defer origin.Close()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ada:secret")) || r.Header.Get("Authorization") != "" {
			t.Errorf("the proxy got the headers %v, want its own credentials and no others", r.Header)
		}
		upstream, dialErr := net.Dial("tcp", origin.Listener.Addr().String())
		client, _, err := http.NewResponseController(w).Hijack()
		if err := errors.Join(dialErr, err); err != nil {
			t.Error(err)
			return
		}
		go func() { _, _ = io.Copy(upstream, client) }() // The tunnel ends when the origin closes.
		_, _ = io.Copy(client, io.MultiReader(strings.NewReader("HTTP/1.1 200 OK\r\n\r\n"), upstream))
		_ = errors.Join(client.Close(), upstream.Close())
	}))
	defer proxy.Close()
	t.Setenv("HTTPS_PROXY", "http://ada:secret@"+proxy.Listener.Addr().String())
	t.Setenv("NO_PROXY", "direct.example.com")
	t.Setenv("https_proxy", os.Getenv("HTTPS_PROXY"))
	t.Setenv("no_proxy", os.Getenv("NO_PROXY"))
	transport := NewTransport()
	transport.TLSClientConfig = origin.Client().Transport.(*http.Transport).TLSClientConfig
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != proxy.Listener.Addr().String() {
			return nil, &net.DNSError{Err: "not through the proxy", Name: address, IsNotFound: true}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	c, _ := newClient(t, transport)
	t.Setenv(tokenPrefix+"example_com", "token")
	wantOutcome(t, c, "https://example.com/", "example.com")
	wantOutcome(t, c, "https://direct.example.com/", "not through the proxy")
}

func TestOnlyALoopbackRegistryMayLackTLS(t *testing.T) {
	plain, secure := httptest.NewServer(http.NotFoundHandler()), httptest.NewTLSServer(http.NotFoundHandler())
	defer plain.Close()
	defer secure.Close()
	transport := secure.Client().Transport.(*http.Transport)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != secure.Listener.Addr().String() {
			address = plain.Listener.Addr().String()
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	c, _ := newClient(t, transport)
	for host, want := range map[string]bool{plain.Listener.Addr().String(): true, secure.Listener.Addr().String(): false, "example.com": false} {
		repository, err := c.Repository(t.Context(), host+"/store")
		if err != nil {
			t.Fatal(err)
		}
		if repository.PlainHTTP != want {
			t.Errorf("plain HTTP for %s is %t, want %t", host, repository.PlainHTTP, want)
		}
	}
}

func TestWhereOpenTofuSavesTokens(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there it uses Terraform's directory")
	}
	c, home := newClient(t, fake(echo))
	dir, saved := filepath.Join(home, "opentofu"), `{"credentials": {"a.test": {"token": "saved"}, "b.test": {"token": 1}}}`
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "credentials.tfrc.json"), []byte(saved), 0o600)); err != nil {
		t.Fatal(err)
	}
	wantOutcome(t, c, "https://a.test/", "Bearer saved")
}
