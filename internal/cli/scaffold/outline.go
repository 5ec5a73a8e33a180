package scaffold

import (
	"cmp"
	"embed"
	"errors"
	"go/token"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen"
	"github.com/goplugin/goplugin/internal/gen/model"
)

// outline is the generator's outline of the plugin, with what the templates ask about it.
type outline struct {
	*model.Outline
	StreamsRequests, StreamsResponses bool
	// OwnImports and LibraryImports divide Go's imports, into those of this module and the others.
	OwnImports, LibraryImports []string
}

// outline fails if the generator would, so that nothing is written for such a contract.
func (c *Contract) outline(v *view) (*outline, error) {
	parameters := append([]string{"lang=" + v.Language.Name}, v.GoLayout.Parameters...)
	request := &pluginpb.CodeGeneratorRequest{Parameter: new(strings.Join(parameters, ","))}
	for _, file := range c.files {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
		if !isSupplied(file.Path()) && !slices.Contains(v.GoLayout.Foreign, file.Path()) {
			request.FileToGenerate = append(request.FileToGenerate, file.Path())
		}
	}
	// There are no scripts yet for the generated code to clash with.
	if warnings := gen.Warnings(request, embed.FS{}); len(warnings) > 0 {
		return nil, errors.New(warnings[0] + ". Or, if nothing imports it, give its own directory as --proto-path")
	}
	names, err := gen.Outline(request, c.service.FullName())
	if err != nil {
		return nil, err
	}
	o := &outline{Outline: names}
	for _, handler := range o.Handlers {
		o.StreamsRequests = o.StreamsRequests || handler.Desc.IsStreamingClient()
		o.StreamsResponses = o.StreamsResponses || handler.Desc.IsStreamingServer()
	}
	for _, line := range o.Imports {
		if strings.Contains(line, `"`+v.Module+"/gen/") {
			o.OwnImports = append(o.OwnImports, line)
		} else {
			o.LibraryImports = append(o.LibraryImports, line)
		}
	}
	return o, nil
}

// skipReason says why a test cannot call a handler with empty messages, or returns "".
func (v *view) skipReason(handler model.Handler) string {
	for _, message := range []protoreflect.MessageDescriptor{handler.Desc.Input(), handler.Desc.Output()} {
		// A well-known type such as Timestamp is no object in JSON. Only Go's test uses no JSON.
		isSpecial := message.ParentFile().Package() == "google.protobuf" && message.Fields().Len() > 0
		if message.RequiredNumbers().Len() > 0 || isSpecial && !v.Language.isGo() {
			return "TODO: Fill in a " + string(message.Name()) + "."
		}
	}
	return ""
}

// goLayout says where the Go code of a contract's files is. Their go_package options point into the
// host's module, which the plugin's author may be unable to fetch, or they are missing.
type goLayout struct {
	// Parameters make the generators write the code below the project's directory gen.
	Parameters []string
	// Foreign has the files whose code stays in one of Google's libraries. gRPC links some of those,
	// and a second copy would panic at the program's start.
	Foreign   []string
	libraries []string
}

func (c *Contract) goLayout(module string) goLayout {
	layout := goLayout{Parameters: []string{"module=" + module + "/gen"}}
	for _, file := range c.files {
		declared, _, _ := strings.Cut(file.Options().(*descriptorpb.FileOptions).GetGoPackage(), ";")
		switch {
		case isSupplied(file.Path()):
		case strings.HasPrefix(declared, "google.golang.org/") && file.Path() != c.service.ParentFile().Path():
			layout.Foreign = append(layout.Foreign, file.Path())
			layout.libraries = append(layout.libraries, declared)
		default:
			layout.Parameters = append(layout.Parameters, "M"+file.Path()+"="+module+"/gen/"+goPackage(file))
		}
	}
	return layout
}

var versionName = regexp.MustCompile(`^v\d`)

// goPackage returns the directory and the name of a file's package, as in acme/store/v1;storev1.
func goPackage(file protoreflect.FileDescriptor) string {
	parts := strings.Split(strings.ToLower(cmp.Or(string(file.Package()), "contract")), ".")
	for i, part := range parts {
		// Each of these would keep the package from being imported.
		if !token.IsIdentifier(part) || slices.Contains([]string{"internal", "main", "vendor"}, part) {
			parts[i] += "pb"
		}
	}
	last := len(parts) - 1
	name := parts[last]
	if last > 0 && versionName.MatchString(name) {
		name = parts[last-1] + name
	}
	return path.Join(parts...) + ";" + name
}
