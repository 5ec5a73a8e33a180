// Package real names interfaces that were written with no thought of plugins.
package real

import (
	"github.com/spf13/afero"
	"github.com/tus/tusd/v2/pkg/hooks"
	"golang.org/x/crypto/acme/autocert"
)

//go:generate go tool goplugin wrap --type Hooks,Files,Cache --omit handler.HookEvent.Context,handler.FileInfo.stopUpload,fs.FileInfo.Sys

type (
	Hooks = hooks.HookHandler
	Files = afero.Fs
	Cache = autocert.Cache
)
