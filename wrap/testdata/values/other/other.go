// Package other stands for someone else's package.
package other

import "errors"

var ErrBusy = errors.New("busy")

// Store is generic.
type Store[K comparable, V any] interface {
	// Swap returns the pair that it was given.
	Swap(key K, value V) (Pair[K, V], error)
}

type Pair[K comparable, V any] struct {
	Key   K
	Value V
	cache *V
}
