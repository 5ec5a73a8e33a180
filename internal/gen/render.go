package gen

import (
	"bytes"
	"fmt"
	"strconv"
	"text/template"

	"golang.org/x/tools/imports"

	"github.com/goplugin/goplugin/templates"
)

var layouts = template.Must(template.New("").
	Funcs(template.FuncMap{"quote": strconv.Quote}).
	ParseFS(templates.FS, "*.tmpl"))

// formatOptions keeps comments, and does not guess at imports, which is slow
// and needs the go command.
var formatOptions = &imports.Options{FormatOnly: true, Comments: true, TabIndent: true, TabWidth: 8}

// render returns the formatted source of each file.
func render(files []*file) ([][]byte, error) {
	contents := make([][]byte, len(files))
	for i, f := range files {
		var source bytes.Buffer
		if err := layouts.ExecuteTemplate(&source, "header.tmpl", f); err != nil {
			return nil, err
		}
		for _, s := range f.services {
			source.WriteByte('\n')
			if err := layouts.ExecuteTemplate(&source, "service.tmpl", s); err != nil {
				return nil, err
			}
		}
		var err error
		if contents[i], err = imports.Process(f.path, source.Bytes(), formatOptions); err != nil {
			return nil, fmt.Errorf("%w", err)
		}
	}
	return contents, nil
}
