// Package disk is the backup plugins' business logic: signed files in a directory.
package disk

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	backupv1 "github.com/goplugin/goplugin/examples/gen/backup/v1"
	backupv2 "github.com/goplugin/goplugin/examples/gen/backup/v2"
	"github.com/goplugin/goplugin/gopluginpb"
)

// Dir returns the directory that the host passed as the plugin's argument.
func Dir() string {
	if len(os.Args) < 2 {
		return "."
	}
	return os.Args[1]
}

// V1 implements the first version of the protocol in a directory.
type V1 string

// Put stores a backup.
func (dir V1) Put(ctx context.Context, req *backupv1.PutRequest) (*backupv1.PutResponse, error) {
	return &backupv1.PutResponse{}, put(ctx, string(dir), req.GetName(), req.GetBody())
}

// List streams the names of backups.
func (dir V1) List(_ context.Context, req *backupv1.ListRequest, send func(*backupv1.ListResponse) error) error {
	return list(string(dir), req.GetPrefix(), func(key string) error { return send(&backupv1.ListResponse{Name: key}) })
}

// V2 implements the second version of the protocol in a directory.
type V2 string

// Put stores a backup.
func (dir V2) Put(ctx context.Context, req *backupv2.PutRequest) (*backupv2.PutResponse, error) {
	return &backupv2.PutResponse{}, put(ctx, string(dir), req.GetKey(), req.GetBody())
}

// List streams the keys of backups.
func (dir V2) List(_ context.Context, req *backupv2.ListRequest, send func(*backupv2.ListResponse) error) error {
	return list(string(dir), req.GetPrefix(), func(key string) error { return send(&backupv2.ListResponse{Key: key}) })
}

// Delete removes a backup, if it is there.
func (dir V2) Delete(_ context.Context, req *backupv2.DeleteRequest) (*backupv2.DeleteResponse, error) {
	path, err := pathOf(string(dir), req.GetKey())
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &backupv2.DeleteResponse{}, nil
}

const suffix = ".backup"

func pathOf(dir, key string) (string, error) {
	if key != filepath.Base(key) {
		return "", fmt.Errorf("the key %q is not a plain name", key)
	}
	return filepath.Join(dir, key+suffix), nil
}

// put writes the body and then its signature. A backup appears only once it is whole.
func put(ctx context.Context, dir, key string, handle *gopluginpb.ReaderHandle) error {
	path, err := pathOf(dir, key)
	if err != nil {
		return err
	}
	body, signingKey, err := fromHost(ctx, handle)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "partial")
	if err != nil {
		return err
	}
	mac := hmac.New(sha256.New, []byte(signingKey))
	_, copyErr := io.Copy(io.MultiWriter(file, mac), body)
	_, signErr := file.Write(mac.Sum(nil))
	if err := errors.Join(copyErr, signErr, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}

func list(dir, prefix string, each func(key string) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if key, ok := strings.CutSuffix(entry.Name(), suffix); ok && strings.HasPrefix(key, prefix) {
			if err := each(key); err != nil {
				return err
			}
		}
	}
	return nil
}
