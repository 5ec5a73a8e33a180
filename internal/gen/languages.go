package gen

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/golang"
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/python"
	"github.com/goplugin/goplugin/internal/gen/typescript"
)

// A language is a value of the lang parameter.
type language string

const (
	langGo         language = "go"
	langTypeScript language = "typescript"
	langPython     language = "python"
)

func (p *params) setLang(value string) error {
	p.lang = language(value)
	if !slices.Contains([]language{langGo, langTypeScript, langPython}, p.lang) {
		return errors.New(`use "go", "typescript" or "python"`)
	}
	return nil
}

// checkLanguage refuses what the chosen language would otherwise have to ignore.
func (p *params) checkLanguage(pairs []pair) error {
	var errs []error
	for _, pair := range pairs {
		if pair.name == "lang" && language(pair.value) != p.lang {
			return fmt.Errorf("parameters lang=%s and lang=%s: run the generator once for each language", pair.value, p.lang)
		}
		if known, _ := findParameter(pair.name); known.only != "" && known.only != p.lang {
			errs = append(errs, fmt.Errorf("parameter %s is for lang=%s, not lang=%s: remove it%s", pair.name, known.only, p.lang, known.instead))
		}
	}
	// Only the runtime for Go speaks a launch protocol other than go-plugin's.
	if traits := p.defaults.Traits; p.lang != langGo && !traits.Negotiates {
		errs = append(errs, fmt.Errorf("parameter preset=%s: the runtime for lang=%s cannot speak that launch protocol: remove the preset, or write the plugin in Go", traits.Preset, p.lang))
	}
	return errors.Join(errs...)
}

// runBackEnd returns the files of the chosen language.
func (p *params) runBackEnd(req *pluginpb.CodeGeneratorRequest) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	switch p.lang {
	case langTypeScript:
		return generateEach(req, p.defaults, typescript.New(p.typescript, req.GetFileToGenerate()))
	case langPython:
		return generateEach(req, p.defaults, python.New())
	default:
		return golang.Generate(req, p.defaults, p.golang)
	}
}

// A fileBackEnd is for a language in which each output file is a module, with
// names of its own. In Go, the files of a package must be named together.
type fileBackEnd interface {
	File(r *model.Reporter, desc protoreflect.FileDescriptor, services []*model.Service) (path, source string, err error)
}

// generateEach returns a file for each .proto that has a service, or every mistake that it finds.
func generateEach(req *pluginpb.CodeGeneratorRequest, defaults model.Defaults, backEnd fileBackEnd) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	files, err := model.Link(req)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(files, func(a, b protoreflect.FileDescriptor) int { return strings.Compare(a.Path(), b.Path()) })
	var (
		reporter model.Reporter
		out      []*pluginpb.CodeGeneratorResponse_File
		sources  = make(map[string]string) // the .proto of each output path
	)
	for _, desc := range files {
		services := model.Services(&reporter, desc, defaults)
		if len(services) == 0 {
			continue
		}
		path, source, err := backEnd.File(&reporter, desc, services)
		if err != nil {
			return nil, fmt.Errorf("a bug in protoc-gen-goplugin, please report it with your .proto: %w", err)
		}
		if other, taken := sources[path]; taken {
			reporter.Addf(desc, "its output %s is also that of %s, and their messages would share a file too: rename one", path, other)
		}
		sources[path] = desc.Path()
		out = append(out, &pluginpb.CodeGeneratorResponse_File{Name: &path, Content: &source})
	}
	return out, reporter.Err()
}
