package remote

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/idna"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/release"
)

const tokenPrefix = "TF_TOKEN_"

// Access is what a request carries besides its URL. The zero value is for a download, to which
// Terraform's protocols give no token.
type Access struct {
	Header http.Header

	// host, with its port, is the only one that gets the token.
	host  string
	token string
	// name is what an error calls the token, and advice says how to give a token that is missing.
	name, advice string
}

// HasToken reports whether the user has given a token.
func (a Access) HasToken() bool { return a.token != "" }

// withToken sets aside a token that cannot be sent, since the server may need none.
func (a Access) withToken(name, token string) Access {
	token = strings.TrimSpace(token)
	if !httpguts.ValidHeaderFieldValue(token) {
		a.advice = name + " has a line break or a control character; copy it again"
		return a
	}
	a.name, a.token = name, token
	return a
}

func (a Access) apply(request *http.Request) {
	if a.Header != nil {
		request.Header = a.Header.Clone()
	}
	if a.HasToken() && SameHost(request.URL.Host, a.host) {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
}

// SameHost reports whether two spellings are of one host and port.
func SameHost(a, b string) bool {
	a, ok := release.NormalHost(a)
	b, _ = release.NormalHost(b)
	return ok && a == b
}

// Access gives a service the token of the host that has named the service, or else the token of the
// service's own host. Credentials that cannot be read are reported only if a request is refused.
func (c *Client) Access(service *url.URL, namedBy string) Access {
	tokens, unreadable := c.tokens()
	access := Access{host: service.Host}
	access.advice = fmt.Sprintf("set %s to a token for %s", tokenVariable(namedBy), namedBy)
	if unreadable != nil {
		access.advice += ", or mend the saved credentials: " + unreadable.Error()
	}
	for _, host := range []string{namedBy, service.Host} {
		host, _ = release.NormalHost(host)
		if tokens[host] != "" {
			return access.withToken("the token for "+host, tokens[host])
		}
	}
	return access
}

// GitHubHost returns the host that GITHUB_TOKEN is for. A workflow on an enterprise's server has a
// token of that name too, and GITHUB_SERVER_URL tells the two apart.
func GitHubHost() string {
	server, err := url.Parse(cmp.Or(strings.TrimSpace(os.Getenv("GITHUB_SERVER_URL")), "https://github.com"))
	if err != nil {
		return ""
	}
	return server.Host
}

// GitHubAccess is [Client.Access] for the API of a GitHub server. A lock file can name any server,
// so GITHUB_TOKEN goes only to the server that the environment names.
func (c *Client) GitHubAccess(api, server *url.URL) Access {
	access := c.Access(api, server.Host)
	switch {
	case access.HasToken():
		return access
	case SameHost(server.Host, GitHubHost()):
		access.advice = "set GITHUB_TOKEN"
		return access.withToken("GITHUB_TOKEN", os.Getenv("GITHUB_TOKEN"))
	}
	access.advice = fmt.Sprintf("set GITHUB_TOKEN with GITHUB_SERVER_URL=%s://%s, or %s",
		server.Scheme, server.Host, access.advice)
	return access
}

// readTokens looks where Terraform and OpenTofu do. A variable wins over what their login command
// saved. The tokens that could be read come with the error.
func readTokens() (map[string]string, error) {
	saved, err := readSavedTokens()
	tokens := map[string]string{}
	add := func(host, token string) {
		if host, ok := release.NormalHost(host); ok && token != "" {
			tokens[host] = token
		}
	}
	for host, credential := range saved.Credentials {
		add(host, credential.Token)
	}
	for _, entry := range os.Environ() {
		name, token, _ := strings.Cut(entry, "=")
		if host, ok := strings.CutPrefix(name, tokenPrefix); ok {
			add(strings.NewReplacer("__", "-", "_", ".").Replace(host), token)
		}
	}
	return tokens, err
}

type savedTokens struct {
	Credentials map[string]struct {
		Token string `json:"token"`
	} `json:"credentials"`
}

func readSavedTokens() (saved savedTokens, _ error) {
	dir := loginDir()
	if dir == "" {
		return saved, nil
	}
	path := filepath.Join(dir, "credentials.tfrc.json")
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return saved, nil
	case err == nil && !info.Mode().IsRegular():
		return saved, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return saved, err
	}
	if json.Unmarshal(plaintext.Decode(data), &saved) != nil {
		// The decoder's error could quote a token.
		return saved, fmt.Errorf("%s is not the JSON that terraform login writes", path)
	}
	return saved, nil
}

// loginDir returns where the login command of Terraform or OpenTofu saves tokens, or "".
func loginDir() string {
	under := func(variable, name string) string {
		if os.Getenv(variable) == "" {
			return ""
		}
		return filepath.Join(os.Getenv(variable), name)
	}
	if runtime.GOOS == "windows" {
		return under("APPDATA", "terraform.d")
	}
	dir := under("HOME", ".terraform.d")
	if _, err := os.Stat(dir); err != nil {
		return cmp.Or(under("XDG_CONFIG_HOME", "opentofu"), dir)
	}
	return dir
}

// tokenVariable returns the name of the variable that holds a host's token.
func tokenVariable(host string) string {
	if ascii, err := idna.ToASCII(host); err == nil {
		host = ascii
	}
	return tokenPrefix + strings.NewReplacer("-", "__", ".", "_").Replace(host)
}
