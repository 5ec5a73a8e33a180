package python

import (
	"strings"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// Outline returns the outline of a script that implements one of the services of a file. The
// script's directory is the one that the code is generated into.
func Outline(services []*model.Service, index int) *model.Outline {
	var reporter model.Reporter
	source := services[index]
	names := declarationsFor(serviceNaming.Services(&reporter, newScope(), services)[index].Name)
	claims := methodNaming.Methods(&reporter, newScope(), source)

	scope := newScope()
	for _, claim := range claims {
		scope.Reserve(string(source.Desc.FullName()), claim.Name)
	}
	imports := newImportTable(scope)
	module := imports.generated(source.Desc.ParentFile(), "_goplugin")
	outline := &model.Outline{Interface: module + "." + names.Name, Serve: module + "." + names.Serve}
	for i, rpc := range source.Methods {
		response, _ := imports.class(rpc.Desc.Output())
		outline.Handlers = append(outline.Handlers, model.Handler{
			Desc: rpc.Desc, Kind: rpc.Kind, Name: claims[i].Name, Doc: docstring(2, rpc.Comment...),
			Signature: formatList(1, handlerSignature(imports, rpc.Desc, claims[i].Name, false)), Response: response,
		})
	}

	var lookups []string
	for _, lookup := range imports.lookups {
		lookups = append(lookups, formatList(0, lookup))
	}
	for _, group := range [][]string{imports.standardStatements(), imports.otherStatements(), lookups} {
		if len(group) > 0 {
			outline.Imports = append(outline.Imports, strings.Join(group, "\n"))
		}
	}
	return outline
}
