package model

import (
	"errors"
	"fmt"
	"time"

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

// optionsOf returns the options of a file, a service or a method.
func optionsOf(desc protoreflect.Descriptor) options {
	var extension protoreflect.ExtensionType
	switch desc.(type) {
	case protoreflect.FileDescriptor:
		extension = gopluginpb.E_File
	case protoreflect.ServiceDescriptor:
		extension = gopluginpb.E_Service
	default:
		extension = gopluginpb.E_Method
	}
	values := proto.GetExtension(desc.Options(), extension).(proto.Message).ProtoReflect()
	return options{on: desc, extension: extension.TypeDescriptor(), values: values}
}

// option returns the named field of o, or nil if it is not set. A value that
// check rejects is reported, and counts as not set.
func option[T string | int32](r *Reporter, o options, name protoreflect.Name, check func(T) error) *T {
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
func (o options) report(r *Reporter, name protoreflect.Name, err error) {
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
func (o options) checkKnown(r *Reporter) {
	if len(o.values.GetUnknown()) > 0 {
		r.Addf(o.on, "option (%s) sets a field that this protoc-gen-goplugin does not know: upgrade it", o.extension.FullName())
	}
}

// handshake reads the fields that file and service options share.
func (o options) handshake(r *Reporter, traits dialect.Traits) Handshake {
	checkKey, checkValue := CheckCookieKey, CheckCookieValue
	checkVersion := func(version int32) error {
		if version < 0 {
			return ErrVersionRange
		}
		return nil
	}
	if !traits.Negotiates {
		checkKey = func(string) error { return NoHandshakeError(traits) }
		checkValue = checkKey
		checkVersion = func(int32) error { return NoHandshakeError(traits) }
	}
	return Handshake{
		CookieKey:   option(r, o, "cookie_key", checkKey),
		CookieValue: option(r, o, "cookie_value", checkValue),
		Version:     option(r, o, "protocol_version", checkVersion),
	}
}

// timeout returns the timeout option, or zero.
func (o options) timeout(r *Reporter) time.Duration {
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
