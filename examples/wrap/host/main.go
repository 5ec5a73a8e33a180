// The finder host uses a plugin through search.Finder, as it would any other implementation.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/examples/wrap/search"
	"github.com/goplugin/goplugin/examples/wrap/search/searchplugin"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: host PATH-TO-PLUGIN")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string) error {
	finder, plugin, err := searchplugin.LaunchFinder(ctx, path,
		// Find has no error result, so a crash must go somewhere else.
		goplugin.WithCallErrorHandler(func(method string, err error) { log.Fatalf("%s: %v", method, err) }))
	if err != nil {
		return err
	}
	defer plugin.Close()

	fmt.Println(finder.Find("a needle in a haystack", "needle"))

	// The second document is in Latin-1, which is not UTF-8.
	stats, err := finder.Index(ctx, document("tea or tea"), document("caf\xe9"))
	if err != nil {
		return err
	}
	fmt.Printf("%#v\n", stats.Words)

	if _, err := finder.Index(ctx); errors.Is(err, search.ErrNoDocuments) {
		fmt.Println("There was nothing to index.")
	}
	return nil
}

func document(text string) io.ReadCloser { return io.NopCloser(strings.NewReader(text)) }
