package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"

	oras "oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/goplugin/goplugin/internal/plaintext"
)

// maxTagPages ends the listing of a registry whose pages go round in a circle.
const maxTagPages = 1000

// Repository returns the OCI repository HOST/PATH, with Docker's credentials for that host.
// Pass the errors of its methods through [Client.Redact].
func (c *Client) Repository(ctx context.Context, name string) (*oras.Repository, error) {
	repository, err := oras.NewRepository(name)
	if err != nil {
		return nil, err
	}
	repository.Client = &auth.Client{Client: c.http, Cache: auth.NewCache(), Credential: c.dockerCredential}
	repository.PlainHTTP = c.isPlainLoopback(ctx, repository.Reference.Host())
	repository.TagListMaxPages = maxTagPages
	repository.HandleWarning = func(warning oras.Warning) { c.Notice("oci://"+name, warning.Text) }
	return repository, nil
}

// isPlainLoopback asks a registry on this machine whether it has TLS, since oci:// does not say.
func (c *Client) isPlainLoopback(ctx context.Context, host string) bool {
	root := &url.URL{Scheme: "https", Host: host, Path: "/v2/"}
	if !isLoopback(root) {
		return false
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, root.String(), nil)
	if err != nil {
		return false
	}
	response, err := c.once.RoundTrip(request)
	if err == nil {
		_ = response.Body.Close() // It is empty.
	}
	return lacksTLS(err)
}

// dockerCredential goes on without credentials that cannot be read, since a public repository needs
// none. [Client.LoginAdvice] reports them.
func (c *Client) dockerCredential(ctx context.Context, host string) (auth.Credential, error) {
	var credential auth.Credential
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err == nil {
		credential, err = credentials.Credential(store)(ctx, host)
	}
	if err != nil {
		// The library's error quotes a malformed credential, or whatever a helper printed.
		problem := "the credentials cannot be read from Docker's config.json or its helper"
		if missing, ok := errors.AsType[*exec.Error](err); ok {
			problem = "the credential helper that Docker's config.json names cannot be run: " + missing.Error()
		}
		c.unreadableLogins.Store(host, problem)
		return auth.EmptyCredential, nil
	}
	c.secrets.add(credential.Password, credential.RefreshToken, credential.AccessToken)
	return credential, nil
}

// LoginAdvice returns what to do if err is a repository's refusal of the user, and otherwise "".
func (c *Client) LoginAdvice(repository *oras.Repository, err error) string {
	response, answered := errors.AsType[*errcode.ErrorResponse](err)
	refused := answered &&
		(response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden)
	if !refused && !errors.Is(err, auth.ErrBasicCredentialNotFound) {
		return ""
	}
	advice := "check the repository's name, or run docker login " + plaintext.ShellWord(repository.Reference.Registry)
	if problem, ok := c.unreadableLogins.Load(repository.Reference.Host()); ok {
		return fmt.Sprintf("%s; %s", problem, advice)
	}
	return advice
}
