package typescript

import (
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

// Outline returns the outline of a module that implements one of the services of a file. The code
// is generated into the directory gen, beside that module. The handlers take their types from the
// interface, so no message is imported.
func Outline(params Params, services []*model.Service, index int) *model.Outline {
	var reporter model.Reporter
	source := services[index]
	names := declarationsFor(serviceNaming.Services(&reporter, newModuleScope(), services)[index].Name)
	module := "./gen/" + stem(source.Desc.ParentFile()) + "_goplugin" + params.ImportExtension
	imports := statement(module, map[string]imported{
		names.Name:  {local: names.Name, typeOnly: true},
		names.Serve: {local: names.Serve},
	})
	outline := &model.Outline{Imports: []string{style.Format(0, imports)}, Interface: names.Name, Serve: names.Serve}
	for i, claim := range methodNaming.Methods(&reporter, newMethodScope(), source) {
		rpc := source.Methods[i]
		signature := text.List{Open: "async " + claim.Name + "(", Items: []string{"request", "context"}, Close: ")"}
		if rpc.Desc.IsStreamingServer() {
			signature.Open = "async *" + claim.Name + "("
		}
		if rpc.Desc.IsStreamingClient() {
			signature.Items[0] = "requests"
		}
		outline.Handlers = append(outline.Handlers, model.Handler{
			Desc: rpc.Desc, Kind: rpc.Kind, Name: claim.Name, Doc: docComment(1, rpc.Comment...),
			Signature: style.Format(1, signature),
		})
	}
	return outline
}
