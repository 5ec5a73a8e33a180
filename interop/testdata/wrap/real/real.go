// Package real names interfaces that were written with no thought of plugins.
package real

import (
	"crypto"
	"database/sql/driver"
	"io/fs"
	"net"

	"github.com/hashicorp/raft"
	"github.com/openbao/openbao/sdk/v2/database/dbplugin/v5"
	"github.com/spf13/afero"
	"github.com/tus/tusd/v2/pkg/hooks"
	"golang.org/x/crypto/acme/autocert"
)

//go:generate go tool goplugin wrap --type Hooks,Files,Cache,Logs,Stable,Tree,Listener,Signer,Driver,Database --omit handler.HookEvent.Context,handler.FileInfo.stopUpload --register net.TCPAddr,crypto.Hash,rsa.PSSOptions,rsa.PublicKey,ecdsa.PublicKey,ed25519.PublicKey --optional driver.Conn=driver.Pinger,driver.ExecerContext

type (
	Hooks    = hooks.HookHandler
	Files    = afero.Fs
	Cache    = autocert.Cache
	Logs     = raft.LogStore
	Stable   = raft.StableStore
	Tree     = fs.FS
	Listener = net.Listener
	Signer   = crypto.Signer
	Driver   = driver.Driver
	Database = dbplugin.Database
)
