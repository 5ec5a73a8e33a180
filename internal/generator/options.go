package generator

import (
	"errors"
	"fmt"
	"go/token"
	"path"
	"slices"
	"time"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/gopluginpb"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
)

// options is one of the messages of options.proto, as set on a descriptor.
type options struct {
	on        protoreflect.Descriptor
	extension protoreflect.ExtensionTypeDescriptor
	values    protoreflect.Message
}

func optionsOf(desc protoreflect.Descriptor, extension protoreflect.ExtensionType) options {
	values := proto.GetExtension(desc.Options(), extension).(proto.Message).ProtoReflect()
	return options{on: desc, extension: extension.TypeDescriptor(), values: values}
}

func isSkipped(service *protogen.Service) bool {
	return proto.GetExtension(service.Desc.Options(), gopluginpb.E_Service).(*gopluginpb.ServiceOptions).GetSkip()
}

// option returns the named field of o, or nil if it is not set. A value that
// check rejects is reported, and counts as not set.
func option[T string | int32](r *reporter, o options, name protoreflect.Name, check func(T) error) *T {
	field := o.values.Descriptor().Fields().ByName(name)
	if !o.values.Has(field) {
		return nil
	}
	value := o.values.Get(field).Interface().(T)
	if err := check(value); err != nil {
		o.report(r, name, err)
		return nil
	}
	return &value
}

// report blames err on the named field, at the line that sets it.
func (o options) report(r *reporter, name protoreflect.Name, err error) {
	field := o.values.Descriptor().Fields().ByName(name)
	// The number of the options field in descriptor.proto.
	var optionsField protoreflect.FieldNumber
	switch o.on.(type) {
	case protoreflect.FileDescriptor:
		optionsField = 8
	case protoreflect.ServiceDescriptor:
		optionsField = 3
	case protoreflect.MethodDescriptor:
		optionsField = 4
	}
	where := position(o.on, int32(optionsField), int32(o.extension.Number()), int32(field.Number()))
	r.add(fmt.Errorf("%s: option (%s).%s = %#v: %w", where, o.extension.FullName(), name, o.values.Get(field).Interface(), err))
}

// checkKnown reports options that were added after this generator was built,
// since ignoring one could change the handshake.
func (o options) checkKnown(r *reporter) {
	if len(o.values.GetUnknown()) > 0 {
		r.addf(o.on, "option (%s) sets a field that this protoc-gen-goplugin does not know: upgrade it", o.extension.FullName())
	}
}

// handshake reads the fields that file and service options share.
func (o options) handshake(r *reporter, traits dialect.Traits) handshake {
	checkKey, checkValue := checkCookieKey, checkCookieValue
	checkVersion := func(version int32) error {
		if version < 0 {
			return errVersionRange
		}
		return nil
	}
	if !traits.Negotiates {
		checkKey = func(string) error { return errNoHandshake(traits) }
		checkValue = checkKey
		checkVersion = func(int32) error { return errNoHandshake(traits) }
	}
	return handshake{
		cookieKey:   option(r, o, "cookie_key", checkKey),
		cookieValue: option(r, o, "cookie_value", checkValue),
		version:     option(r, o, "protocol_version", checkVersion),
	}
}

// goName returns the go_name option, or nil.
func (o options) goName(r *reporter) *string {
	return option(r, o, "go_name", func(name string) error {
		if !token.IsIdentifier(name) || !token.IsExported(name) {
			return errors.New(`use an exported Go identifier such as "Store"`)
		}
		return nil
	})
}

// timeout returns the timeout option, or zero.
func (o options) timeout(r *reporter) time.Duration {
	var timeout time.Duration
	option(r, o, "timeout", func(text string) error {
		parsed, err := time.ParseDuration(text)
		if err != nil || parsed <= 0 {
			return errors.New(`use a positive duration such as "500ms" or "1m30s"`)
		}
		timeout = parsed
		return nil
	})
	return timeout
}

// checkOwnProtos reports a copy of one of our .proto files that has been given
// another Go package. Its messages would be registered twice, which is a panic
// at start-up.
func checkOwnProtos(r *reporter, files []*protogen.File) {
	const want = runtimePackage + "/gopluginpb"
	for _, f := range files {
		ours := f.Desc.Package() == "goplugin.v1" &&
			slices.Contains([]string{"options.proto", "handles.proto"}, path.Base(f.Desc.Path()))
		if ours && f.GoImportPath != want {
			r.addf(f.Desc, "its Go package must stay %s, not %s. Remove any M parameter for it. With buf's managed mode, add to buf.gen.yaml:\n"+
				"managed:\n  disable:\n    - path: %s", want, f.GoImportPath, path.Dir(f.Desc.Path()))
			return
		}
	}
}
