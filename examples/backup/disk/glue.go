package disk

import (
	"context"
	"errors"
	"io"

	"github.com/goplugin/goplugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/gopluginpb"
)

// fromHost opens a request's body, and asks the host for the signing key.
func fromHost(ctx context.Context, handle *gopluginpb.ReaderHandle) (body io.Reader, signingKey string, err error) {
	secrets, err := secretsv1plugin.DispenseSecrets(goplugin.Host(ctx))
	if err != nil {
		return nil, "", err
	}
	secret, secretErr := secrets.Get(ctx, &secretsv1.GetRequest{Name: "signing-key"})
	body, err = goplugin.OpenReader(ctx, goplugin.Host(ctx), handle)
	return body, secret.GetValue(), errors.Join(secretErr, err)
}
