package golang

import (
	"bytes"
	"fmt"
	"go/format"
	"runtime"
	"strconv"
	"text/template"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin/internal/gen/embedded"
	_ "github.com/goplugin/goplugin/templates" // It registers the templates.
)

var layouts = template.Must(template.New("").
	Funcs(template.FuncMap{"quote": strconv.Quote}).
	ParseFS(embedded.Templates(), "go_*.tmpl"))

// render returns the formatted source of each file. Formatting takes most of
// the generator's time, so headers and services are rendered in parallel.
func render(files []*file) ([][]byte, error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	parts := make([][][]byte, len(files))
	for i, f := range files {
		parts[i] = make([][]byte, 1+len(f.services))
		group.Go(func() (err error) {
			parts[i][0], err = renderPart("", "go_header.tmpl", f)
			return err
		})
		for j, s := range f.services {
			group.Go(func() (err error) {
				parts[i][1+j], err = renderPart("package p\n\n", "go_service.tmpl", s)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("a bug in protoc-gen-goplugin, please report it with your .proto: %w", err)
	}
	contents := make([][]byte, len(files))
	for i := range files {
		contents[i] = bytes.Join(parts[i], []byte("\n"))
	}
	return contents, nil
}

// renderPart executes a template and formats the result, which needs preamble
// to be a whole file.
func renderPart(preamble, layout string, data any) ([]byte, error) {
	source := bytes.NewBufferString(preamble)
	if err := layouts.ExecuteTemplate(source, layout, data); err != nil {
		return nil, err
	}
	for text := source.Bytes(); ; {
		formatted, err := format.Source(text)
		// gofmt can need several passes to settle a comment with a run of backquotes.
		if err != nil || !bytes.Contains(formatted, []byte("```")) || bytes.Equal(formatted, text) {
			return bytes.TrimPrefix(formatted, []byte(preamble)), err
		}
		text = formatted
	}
}
