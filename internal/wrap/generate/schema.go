package generate

import (
	"cmp"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A schema is the model of the .proto file.
type schema struct {
	pkg      string
	services []*service
	messages []*message
	// omitted lists the fields that --omit left out, as the runtime names them.
	omitted []string
	// sentinels are the exported errors of the packages that declare the interfaces.
	sentinels []types.Object
	// registered are the types that an interface can hold by value, and errorTypes those that an
	// error keeps.
	registered, errorTypes []*alternative
	// usesStreams is set if the generated code needs goplugin's package of io's interfaces, and
	// isStreams if it is that.
	usesStreams, isStreams bool
}

// A service is an interface, or a function type that crosses as a handle.
type service struct {
	goType types.Type
	pos    token.Pos
	// goName is set for an interface that --type named.
	goName string
	// name is what the service asks for and, once the schema is named, what it has.
	name, doc string
	methods   []*method
	// omitted holds the methods that --omit left out. They have no RPC.
	omitted []*method
	// removed lists the RPCs that earlier versions had.
	removed []string
	// optional lists the interfaces that a proxy has if its value does, and sets the combinations
	// that it can have.
	optional []*optional
	sets     []optionalSet
	// base is set for the service of an optional interface, whose name is that of the base and the
	// suffix.
	base   *service
	suffix string
	// isStream is set for io.Reader and its like, whose own methods are not RPCs.
	isStream bool
	// previous is the service in the committed .proto, if there is one.
	previous protoreflect.ServiceDescriptor
}

type method struct {
	pos               token.Pos
	goName, name, doc string
	// label names the method in a message.
	label             string
	signature         *types.Signature
	keeps             bool
	request, response *message
}

// A role is what a message stands for, which decides how its fields are recognized from one run to
// the next.
type role int

const (
	// roleStruct has fields that are known by their Go names.
	roleStruct role = iota
	// roleTuple has parameters or results, which are known by their names or else by their
	// positions.
	roleTuple
	// roleFixed has fields that goplugin chose, as for a time.Time.
	roleFixed
)

type message struct {
	role role
	// name is what the message asks for and, once the schema is named, what it has. prefix goes
	// before a name that is taken.
	name, prefix, doc string
	fields            []*field
	// own holds the fields that have fixed numbers, which no run takes from the committed .proto.
	own []*field
	// core is set for a message of goplugin's that can gain fields. It counts those that every
	// version has.
	core int

	reservedNumbers []protoreflect.FieldNumber
	reservedNames   []string
	// previous holds the messages of the committed .proto whose place this one takes.
	previous []protoreflect.MessageDescriptor
}

type field struct {
	shape
	site site
	// goName is empty unless the field stands for a struct's field.
	goName              string
	name, jsonName, doc string
	number              protoreflect.FieldNumber
	// isWritable is set for a parameter that is a pointer, a slice or a map.
	isWritable bool
}

// A shape is a field's type.
type shape struct {
	// label is "optional", "repeated" or empty. key is set for a map.
	label, key string
	// Either scalar or message is set. scalar may also be the full name of an imported message.
	scalar  string
	message *message
	// service is set for a service's handle.
	service *service
	// notes say what the protobuf type does not, such as an array's length. They are part of the
	// contract.
	notes []string
	// canBeEmpty is set for a slice or a map.
	canBeEmpty bool
}

const serviceNote = "service "

// note returns the field's trailing comment.
func (s shape) note() string {
	notes := slices.Clone(s.notes)
	if s.service != nil {
		notes = append(notes, serviceNote+s.service.name)
	}
	return strings.Join(notes, ", ")
}

// spell returns the type as a .proto has it, given the name of the message if there is one.
func (s shape) spell(messageName string) string {
	name := cmp.Or(s.scalar, messageName)
	if s.key != "" {
		return "map<" + s.key + ", " + name + ">"
	}
	return strings.TrimSpace(s.label + " " + name)
}

// source returns the path under which the file is registered. It follows the package, so that two
// versions can be linked together.
func (s *schema) source(p place) string {
	return strings.ReplaceAll(s.pkg, ".", "/") + "/" + p.protoFile()
}
