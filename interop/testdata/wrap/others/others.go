// Package others names interfaces that were chosen before wrap was tried on them, because their
// owners publish a suite for implementations. Package refused has the rest of the ten.
package others

import (
	bleve "github.com/blevesearch/upsidedown_store_api"
	"github.com/go-git/go-billy/v5"
	"github.com/golang-migrate/migrate/v4/source"
	"github.com/gregjones/httpcache"
	"github.com/philippgille/gokv"
	_ "github.com/philippgille/gokv/test" // Its suite stores a Foo.
	"github.com/ulule/limiter/v3"
	secrets "gocloud.dev/secrets/driver"
)

//go:generate go tool goplugin wrap --type Values,Cache,Files,Source,Limits,Index,Keeper --register test.Foo --omit test.Foo.privateBar

type (
	Values = gokv.Store
	Cache  = httpcache.Cache
	Files  = billy.Filesystem
	Source = source.Driver
	Limits = limiter.Store
	Index  = bleve.KVStore
	Keeper = secrets.Keeper
)
