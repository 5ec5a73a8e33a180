package cli_test

import (
	"context"
	"io"
	"testing"

	"github.com/goplugin/goplugin/examples/wrap/search"
	"github.com/goplugin/goplugin/goplugintest"
)

// partialFinder fails, and has a result all the same.
type partialFinder struct{ search.Finder }

func (partialFinder) Index(context.Context, ...io.ReadCloser) (*search.Stats, error) {
	return &search.Stats{Words: map[string]int{"partial": 1}}, search.ErrNoDocuments
}

func TestCallFailsOnAnErrorBesideResults(t *testing.T) {
	run(t, "", "call", goplugintest.Executable(t, "wrapped"), "Index", "{}").want(t, 1, "partial", "Unknown: no documents")
}
