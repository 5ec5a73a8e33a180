package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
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

// authorize adds the token of the request's own host and port, if the user has one.
func (c *Client) authorize(request *http.Request) error {
	tokens, err := c.tokens()
	if err != nil {
		return err
	}
	host, _ := release.NormalHost(request.URL.Host)
	token := strings.TrimSpace(tokens[host])
	if !httpguts.ValidHeaderFieldValue(token) {
		return fmt.Errorf("the token for %s has a line break or a control character; copy it again", host)
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return nil
}

// readTokens looks where Terraform and OpenTofu do. A variable wins over what their login command
// saved.
func readTokens() (map[string]string, error) {
	saved, err := readSavedTokens()
	if err != nil {
		return nil, err
	}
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
	return tokens, nil
}

type savedTokens struct {
	Credentials map[string]struct {
		Token string `json:"token"`
	} `json:"credentials"`
}

func readSavedTokens() (saved savedTokens, _ error) {
	home, dir := os.Getenv("HOME"), ".terraform.d"
	if runtime.GOOS == "windows" {
		home, dir = os.Getenv("APPDATA"), "terraform.d"
	}
	if home == "" {
		return saved, nil
	}
	path := filepath.Join(home, dir, "credentials.tfrc.json")
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission):
		return saved, nil // A service often runs with the HOME of another user.
	case err != nil:
		return saved, err
	case json.Unmarshal(plaintext.Decode(data), &saved) != nil:
		return saved, fmt.Errorf("%s is not valid; mend it or remove it", path) // The decoder's error could quote a token.
	}
	return saved, nil
}

// tokenVariable returns the name of the variable that holds a host's token.
func tokenVariable(host string) string {
	if ascii, err := idna.ToASCII(host); err == nil {
		host = ascii
	}
	return tokenPrefix + strings.NewReplacer("-", "__", ".", "_").Replace(host)
}
