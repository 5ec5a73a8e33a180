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

func (c *Client) dockerCredential(ctx context.Context, host string) (auth.Credential, error) {
	var credential auth.Credential
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err == nil {
		credential, err = credentials.Credential(store)(ctx, host)
	}
	if missing, ok := errors.AsType[*exec.Error](err); ok {
		return credential, fmt.Errorf("the credential helper that Docker's config.json names cannot be run: %w", missing)
	} else if err != nil {
		// The library's error quotes a malformed credential, or whatever a helper printed.
		return credential, fmt.Errorf("the credentials for %s cannot be read from Docker's config.json or its helper; "+
			"run docker login %s", host, plaintext.ShellWord(host))
	}
	c.secrets.add(credential.Password, credential.RefreshToken, credential.AccessToken)
	return credential, nil
}
