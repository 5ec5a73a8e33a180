// Package search has an ordinary Go interface, which "goplugin wrap" makes a plugin of.
package search

import (
	"context"
	"errors"
	"io"
	"time"
)

//go:generate go tool goplugin wrap --type Finder

// Finder looks for words.
type Finder interface {
	// Find returns the offset of needle in haystack, and whether it is there.
	Find(haystack, needle string) (int, bool)
	// Index counts the words in some documents, and closes them.
	Index(ctx context.Context, docs ...io.ReadCloser) (*Stats, error)
}

// Stats is what Index has found.
type Stats struct {
	// Words has the count of each word.
	Words map[string]int
	Took  time.Duration
}

// ErrNoDocuments means that Index was given nothing to read.
var ErrNoDocuments = errors.New("no documents")
