package gen

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/golang"
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/python"
	"github.com/goplugin/goplugin/internal/gen/typescript"
)

// Outline returns the outline of a service's implementation, to go with what [Generate] writes for
// req. It fails where Generate would.
func Outline(req *pluginpb.CodeGeneratorRequest, service protoreflect.FullName) (*model.Outline, error) {
	if _, err := generate(req); err != nil {
		return nil, err
	}
	params, err := parseParams(req)
	if err != nil {
		return nil, err
	}
	files, err := model.Link(req)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		// Generating has reported every mistake.
		services := model.Services(new(model.Reporter), file, params.defaults)
		index := slices.IndexFunc(services, func(s *model.Service) bool { return s.Desc.FullName() == service })
		switch {
		case index < 0:
		case params.lang == langTypeScript:
			return typescript.Outline(params.typescript, services, index), nil
		case params.lang == langPython:
			return python.Outline(services, index), nil
		default:
			return golang.Outline(req, params.defaults, params.golang, services[index])
		}
	}
	return nil, fmt.Errorf("no code is generated for the service %s", service)
}
