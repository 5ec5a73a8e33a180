package model

import (
	"strings"
	"unicode"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Doc is what a .proto says about a service or an RPC. The text is raw: a
// back end must pass it through text.Clean, and escape it for its language.
type Doc struct {
	// Comment holds the comments before and after the declaration. Either may be empty.
	Comment []string
	// Deprecation is a sentence that says where the declaration is marked as deprecated, or empty.
	Deprecation string
}

func newDoc(desc protoreflect.Descriptor, deprecated bool) Doc {
	file := desc.ParentFile()
	at := file.SourceLocations().ByDescriptor(desc)
	doc := Doc{Comment: []string{trimDocMarker(at.LeadingComments), trimDocMarker(at.TrailingComments)}}
	if deprecated {
		doc.Deprecation = string(desc.Name()) + " is marked as deprecated in " + file.Path() + "."
	}
	return doc
}

// trimDocMarker removes the star that is left over from a "/**".
func trimDocMarker(text string) string {
	if rest, ok := strings.CutPrefix(text, "*"); ok && strings.TrimLeftFunc(rest, unicode.IsSpace) != rest {
		return rest
	}
	return text
}
