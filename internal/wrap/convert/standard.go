package convert

import (
	"errors"
	"net/url"
	"reflect"
	"regexp"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// ownForms has a second form for those types of the standard library whose marshallers lose a part
// of ordinary values, which no user could mend.
var ownForms = map[reflect.Type]*form{
	reflect.TypeFor[url.URL]():       newForm("MarshalBinary", "UnmarshalBinary", marshalURL, unmarshalURL),
	reflect.TypeFor[regexp.Regexp](): newForm("MarshalText", "UnmarshalText", marshalRegexp, unmarshalRegexp),
}

var errOwnForm = errors.New("the value's note is malformed")

// urlParts is a URL with its user's hidden fields laid open.
type urlParts struct {
	url.URL
	username, password   string
	hasUser, hasPassword bool
}

// fields lists the parts in the order in which they are sent.
func (u *urlParts) fields() ([]*string, []*bool) {
	texts := []*string{
		&u.Scheme, &u.Opaque, &u.Host, &u.Path, &u.RawPath, &u.RawQuery, &u.Fragment, &u.RawFragment,
		&u.username, &u.password,
	}
	return texts, []*bool{&u.OmitHost, &u.ForceQuery, &u.hasUser, &u.hasPassword}
}

func marshalURL(u *url.URL) (data []byte, _ error) {
	parts := urlParts{URL: *u, username: u.User.Username(), hasUser: u.User != nil}
	parts.password, parts.hasPassword = u.User.Password()
	texts, flags := parts.fields()
	for _, text := range texts {
		data = protowire.AppendString(data, *text)
	}
	for _, flag := range flags {
		data = protowire.AppendVarint(data, protowire.EncodeBool(*flag))
	}
	return data, nil
}

func unmarshalURL(u *url.URL, data []byte) error {
	var parts urlParts
	texts, flags := parts.fields()
	for _, text := range texts {
		value, size := protowire.ConsumeString(data)
		if size < 0 {
			return errOwnForm
		}
		*text, data = value, data[size:]
	}
	if len(data) != len(flags) {
		return errOwnForm
	}
	for i, flag := range flags {
		*flag = data[i] != 0
	}
	switch {
	case parts.hasPassword:
		parts.User = url.UserPassword(parts.username, parts.password)
	case parts.hasUser:
		parts.User = url.User(parts.username)
	}
	*u = parts.URL
	return nil
}

// compilers are the ways to make a regular expression, of which its text says nothing. The form is
// the index of one, and then the text.
var compilers = []func(string) (*regexp.Regexp, error){regexp.Compile, compileLongest, regexp.CompilePOSIX}

func compileLongest(text string) (*regexp.Regexp, error) {
	re, err := regexp.Compile(text)
	if err == nil {
		re.Longest()
	}
	return re, err
}

func marshalRegexp(re *regexp.Regexp) ([]byte, error) {
	for i, compile := range compilers {
		made, err := compile(re.String())
		if err == nil && identical(reflect.ValueOf(re), reflect.ValueOf(made), map[[2]unsafe.Pointer]bool{}) {
			return append([]byte{byte(i)}, re.String()...), nil
		}
	}
	return nil, errors.New("the expression has not been compiled")
}

func unmarshalRegexp(re *regexp.Regexp, data []byte) error {
	if len(data) == 0 || int(data[0]) >= len(compilers) {
		return errOwnForm
	}
	made, err := compilers[data[0]](string(data[1:]))
	if err == nil {
		*re = *made
	}
	return err
}
