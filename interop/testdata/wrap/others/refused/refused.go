// Package refused names the interfaces, of the ten, that cannot cross.
package refused

import (
	"github.com/ipfs/go-datastore"
	"github.com/kvtools/valkeyrie/store"
	"github.com/thanos-io/objstore"
)

type (
	Datastore = datastore.Batching
	Bucket    = objstore.Bucket
	Watched   = store.Store
)
