package main

import (
	"context"
	"io"

	"github.com/goplugin/goplugin"
	backupv1 "github.com/goplugin/goplugin/examples/gen/backup/v1"
	"github.com/goplugin/goplugin/examples/gen/backup/v1/backupv1plugin"
	backupv2 "github.com/goplugin/goplugin/examples/gen/backup/v2"
	"github.com/goplugin/goplugin/examples/gen/backup/v2/backupv2plugin"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
)

var versions = goplugin.Adapters[Store]{
	goplugin.Adapt(backupv2plugin.StoreSpec, func(c backupv2plugin.Store, p *goplugin.Plugin) Store { return remote{c, p} }),
	goplugin.Adapt(backupv1plugin.StoreSpec, func(c backupv1plugin.Store, p *goplugin.Plugin) Store { return remote{upgraded{old: c}, p} }),
}

func launch(ctx context.Context, path, dir string, secrets secretsv1plugin.Secrets) (Store, *goplugin.Plugin, error) {
	return versions.Launch(ctx, path, goplugin.WithArgs(dir),
		goplugin.WithHostServices(secretsv1plugin.BindSecrets(secrets)),
		goplugin.WithRestart(goplugin.RestartPolicy{}))
}

// remote implements Store by calling a plugin.
type remote struct {
	client backupv2plugin.Store
	plugin *goplugin.Plugin
}

func (r remote) Put(ctx context.Context, key string, body io.Reader) error {
	handle, lease, err := goplugin.ShareReader(ctx, r.plugin, body)
	if err != nil {
		return err
	}
	defer lease.Release()
	_, err = r.client.Put(ctx, &backupv2.PutRequest{Key: key, Body: handle})
	return err
}

func (r remote) List(ctx context.Context, prefix string, each func(key string) error) error {
	return r.client.List(ctx, &backupv2.ListRequest{Prefix: prefix}, func(item *backupv2.ListResponse) error { return each(item.GetKey()) })
}

func (r remote) Delete(ctx context.Context, key string) error {
	_, err := r.client.Delete(ctx, &backupv2.DeleteRequest{Key: key})
	return err
}

// upgraded makes version 1 look like version 2. Version 1 cannot delete, so Delete returns errors.ErrUnsupported.
type upgraded struct {
	backupv2plugin.UnimplementedStore
	old backupv1plugin.Store
}

func (u upgraded) Put(ctx context.Context, req *backupv2.PutRequest) (*backupv2.PutResponse, error) {
	_, err := u.old.Put(ctx, &backupv1.PutRequest{Name: req.GetKey(), Body: req.GetBody()})
	return &backupv2.PutResponse{}, err
}

func (u upgraded) List(ctx context.Context, req *backupv2.ListRequest, send func(*backupv2.ListResponse) error) error {
	return u.old.List(ctx, &backupv1.ListRequest{Prefix: req.GetPrefix()}, func(item *backupv1.ListResponse) error {
		return send(&backupv2.ListResponse{Key: item.GetName()})
	})
}
