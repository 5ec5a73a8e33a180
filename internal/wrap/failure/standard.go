package failure

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// standardTypes holds the common error types of the standard library, by their names, which are
// part of the wire format. Each has only numbers, strings, addresses and at most one error, which
// it wraps.
var standardTypes = byName(
	syscall.Errno(0), new(fs.PathError), new(os.LinkError), new(os.SyscallError), new(exec.Error),
	new(net.OpError), new(net.DNSError), new(net.AddrError), new(net.ParseError),
	net.UnknownNetworkError(""), net.InvalidAddrError(""),
	new(url.Error), url.EscapeError(""), url.InvalidHostError(""),
	new(strconv.NumError), new(time.ParseError), new(json.SyntaxError), base64.CorruptInputError(0),
)

var (
	statusType = reflect.TypeOf(status.Error(codes.Unknown, ""))
	errorType  = reflect.TypeFor[error]()
	addrType   = reflect.TypeFor[net.Addr]()
)

// valueField holds an error that is not a struct, and a gRPC status.
const valueField = "value"

func byName(examples ...error) map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, example := range examples {
		types[fmt.Sprintf("%T", example)] = reflect.TypeOf(example)
	}
	return types
}

// partsOf returns the fields of the error that a pointer points to, or else the error itself.
func partsOf(pointer reflect.Value) map[string]reflect.Value {
	value := pointer.Elem()
	if value.Kind() != reflect.Struct {
		return map[string]reflect.Value{valueField: value}
	}
	parts := map[string]reflect.Value{}
	for field, part := range value.Fields() {
		// A json.SyntaxError keeps its text in an unexported field.
		parts[field.Name] = reflect.NewAt(field.Type, unsafe.Pointer(part.UnsafeAddr())).Elem()
	}
	return parts
}

// fieldsOf reports whether an error has one of the standard types, and returns its fields as text.
func fieldsOf(err error) (fields map[string]string, ok bool) {
	t, pointer := reflect.TypeOf(err), reflect.ValueOf(err)
	if t == statusType {
		data, marshalErr := proto.Marshal(status.Convert(err).Proto())
		return map[string]string{valueField: base64.StdEncoding.EncodeToString(data)}, marshalErr == nil
	}
	if standardTypes[t.String()] != t {
		return nil, false
	}
	if t.Kind() != reflect.Pointer {
		pointer = reflect.New(t)
		pointer.Elem().Set(reflect.ValueOf(err))
	}
	fields = map[string]string{}
	for name, part := range partsOf(pointer) {
		switch {
		case part.IsZero():
		case part.Kind() == reflect.String:
			fields[name] = part.String()
		case part.Kind() == reflect.Bool:
			fields[name] = "true"
		case part.CanInt():
			fields[name] = strconv.FormatInt(part.Int(), 10)
		case part.CanUint():
			fields[name] = strconv.FormatUint(part.Uint(), 10)
		case part.Type() == addrType:
			addr := part.Interface().(net.Addr)
			fields[name] = addr.Network() + " " + addr.String()
		}
	}
	return fields, true
}

// standardError is the inverse of fieldsOf, and returns nil for any other type. A field that does
// not parse is zero, and the caller then finds that the error's text is not the sender's.
func standardError(described *Error, causes []error) error {
	if described.Type == statusType.String() {
		data, _ := base64.StdEncoding.DecodeString(described.Fields[valueField])
		decoded := new(spb.Status)
		_ = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data[:min(len(data), maxStatus)], decoded)
		return status.ErrorProto(decoded)
	}
	t := standardTypes[described.Type]
	if t == nil {
		return nil
	}
	pointer := reflect.New(t)
	built := pointer.Elem()
	if t.Kind() == reflect.Pointer {
		pointer = reflect.New(t.Elem())
		built = pointer
	}
	for name, part := range partsOf(pointer) {
		switch text, given := described.Fields[name]; {
		case part.Type() == errorType && len(causes) > 0:
			part.Set(reflect.ValueOf(causes[0]))
		case !given:
		case part.Kind() == reflect.String:
			part.SetString(text)
		case part.Kind() == reflect.Bool:
			part.SetBool(text == "true")
		case part.CanInt():
			number, _ := strconv.ParseInt(text, 10, 64)
			part.SetInt(number)
		case part.CanUint():
			number, _ := strconv.ParseUint(text, 10, 64)
			part.SetUint(number)
		case part.Type() == addrType:
			part.Set(reflect.ValueOf(parseAddr(text)))
		}
	}
	return built.Interface().(error)
}

// maxStatus bounds a gRPC status, whose details can take forty times their size once they are
// decoded.
const maxStatus = 256 << 10

// parseAddr looks up no names.
func parseAddr(text string) net.Addr {
	network, address, _ := strings.Cut(text, " ")
	both, err := netip.ParseAddrPort(address)
	switch {
	case network == "tcp" && err == nil:
		return net.TCPAddrFromAddrPort(both)
	case network == "udp" && err == nil:
		return net.UDPAddrFromAddrPort(both)
	case strings.HasPrefix(network, "unix"):
		return &net.UnixAddr{Name: address, Net: network}
	}
	return otherAddr{network, address}
}

type otherAddr struct{ network, address string }

func (a otherAddr) Network() string { return a.network }
func (a otherAddr) String() string  { return a.address }
