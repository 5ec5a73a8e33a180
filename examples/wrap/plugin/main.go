// The finder plugin implements search.Finder, and knows nothing of protobuf.
package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/goplugin/goplugin/examples/wrap/search"
	"github.com/goplugin/goplugin/examples/wrap/search/searchplugin"
)

func main() { searchplugin.ServeFinder(finder{}) }

type finder struct{}

func (finder) Find(haystack, needle string) (int, bool) {
	at := strings.Index(haystack, needle)
	return at, at >= 0
}

func (finder) Index(_ context.Context, docs ...io.ReadCloser) (*search.Stats, error) {
	if len(docs) == 0 {
		return nil, search.ErrNoDocuments
	}
	start, words := time.Now(), map[string]int{}
	for _, doc := range docs {
		text, err := io.ReadAll(doc)
		if err := errors.Join(err, doc.Close()); err != nil {
			return nil, err
		}
		for word := range strings.FieldsSeq(string(text)) {
			words[word]++
		}
	}
	return &search.Stats{Words: words, Took: time.Since(start)}, nil
}
