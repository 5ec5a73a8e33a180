package egress

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
)

// maxHeader bounds what the host holds of one request.
const maxHeader = 64 << 10

// ProxyEnv returns the variables that lead HTTP clients to the proxy. Loopback needs no proxy, and may be the plugin's own.
func ProxyEnv(proxy netip.AddrPort) []string {
	url, direct := "http://"+proxy.String(), "localhost,127.0.0.1,::1"
	return []string{
		"HTTP_PROXY=" + url, "HTTPS_PROXY=" + url, "NO_PROXY=" + direct,
		"http_proxy=" + url, "https_proxy=" + url, "no_proxy=" + direct,
	}
}

// ServeProxy serves an HTTP proxy. Unlike a direct connection, a request names
// both host and port, so the proxy can say exactly which grant a refusal lacks.
func (g *Gateway) ServeProxy(listener *net.TCPListener) { g.accept(listener, g.proxy) }

// proxy serves one request. The host reads only its header, and never parses the reply.
func (g *Gateway) proxy(inner *net.TCPConn) {
	limited := &io.LimitedReader{R: inner, N: maxHeader}
	reader := bufio.NewReader(limited)
	request, err := http.ReadRequest(reader)
	var target Grant
	if err == nil {
		target, err = targetOf(request)
	}
	if err != nil {
		reject(inner, http.StatusBadRequest, err)
		return
	}
	limited.N = math.MaxInt64
	outer, err := g.dial(g.life, target)
	if _, refused := errors.AsType[refusal](err); refused {
		reject(inner, http.StatusForbidden, err)
		return
	} else if err != nil {
		// The cause stays with the host, since it can name the host's resolver.
		reject(inner, http.StatusBadGateway, fmt.Errorf("the sandbox's proxy cannot reach %s", target))
		g.warnOnce("unreachable "+target.String(), "the sandbox could not make a granted connection", "to", target.String(), "error", err)
		return
	}
	if request.Method == http.MethodConnect {
		_, _ = io.WriteString(inner, "HTTP/1.1 200 OK\r\n\r\n") // A failure ends the splice at once.
	}
	g.splice(inner, outer, func() error {
		if request.Method != http.MethodConnect {
			if err := writeHeader(outer, request); err != nil {
				return err
			}
		}
		_, err := io.Copy(outer, reader)
		return err
	})
}

func targetOf(request *http.Request) (Grant, error) {
	switch url := request.URL; {
	case request.Method == http.MethodConnect:
		return parseTarget(url.Host)
	case url.Scheme == "http":
		return parseTarget(net.JoinHostPort(url.Hostname(), cmp.Or(url.Port(), "80")))
	}
	return Grant{}, errors.New("want CONNECT, or a request for an http:// URL")
}

// writeHeader passes a request on, up to its body, which follows as it came. It asks the
// server to close afterwards, because the client's next request may be for another host.
func writeHeader(to io.Writer, request *http.Request) error {
	header := request.Header
	header.Del("Proxy-Connection")
	header.Del("Proxy-Authorization")
	header.Set("Host", request.Host)
	if header.Get("Upgrade") == "" {
		header.Set("Connection", "close")
	}
	if len(request.TransferEncoding) > 0 {
		header.Set("Transfer-Encoding", "chunked")
	}
	w := bufio.NewWriter(to)
	// Flush reports any failure of these writes.
	_, _ = fmt.Fprintf(w, "%s %s %s\r\n", request.Method, request.URL.RequestURI(), request.Proto)
	_ = header.Write(w)
	_, _ = w.WriteString("\r\n")
	return w.Flush()
}

// reject reads on after its reply, since closing with a body unread would reset the connection and lose the reply.
func reject(conn *net.TCPConn, code int, reason error) {
	text := reason.Error() + "\n"
	// A failure means that the plugin has stopped listening.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", code, http.StatusText(code), len(text), text)
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
}
