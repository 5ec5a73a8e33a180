package hashicorp

// This file has all that the package assumes of go-plugin beyond that library's documentation.

import (
	"encoding/binary"
	"errors"
	"net"
	"net/rpc"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/yamux"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// ownStreams counts a connection's streams for control, stdout and stderr.
const ownStreams = 3

// parts are the insides of go-plugin's net/rpc client.
//
// That client's Dispense hides a stub's stream behind an [rpc.Client], which does not show its calls.
// A supervisor has to see them, or an idle stop or a reload would end a process in the middle of one.
type parts struct {
	*plugin.RPCClient
	control *rpc.Client
	broker  *plugin.MuxBroker
	session *yamux.Session
}

func partsOf(theirs *plugin.RPCClient) (parts, error) {
	p := parts{RPCClient: theirs, control: field[rpc.Client](theirs, "control")}
	p.broker = field[plugin.MuxBroker](theirs, "broker")
	if p.broker != nil {
		p.session = field[yamux.Session](p.broker, "session")
	}
	if p.control == nil || p.session == nil {
		return parts{}, errUnknownVersion
	}
	return p, nil
}

var errUnknownVersion = errors.New("package hashicorp does not know this version of go-plugin; upgrade goplugin")

// field returns an unexported field of a struct, or nil unless there is one with the type *T.
func field[T any](pointerToStruct any, name string) *T {
	value := reflect.ValueOf(pointerToStruct).Elem().FieldByName(name)
	if !value.IsValid() || value.Type() != reflect.TypeFor[*T]() {
		return nil
	}
	return (*T)(value.UnsafePointer())
}

// openStub has the plugin make a server, and returns the stream to that server.
func (p parts) openStub(name string) (net.Conn, error) {
	var id uint32
	if err := p.control.Call("Dispenser.Dispense", name, &id); err != nil {
		return nil, err
	}
	return p.broker.Dial(id)
}

// Quit differs from go-plugin's Close in leaving the connection open for the plugin's last output.
func (p parts) Quit() error { return p.control.Call("Control.Quit", true, new(struct{})) }

// dispensedStreams counts the streams of the stubs and of the broker.
func (p parts) dispensedStreams() int { return p.session.NumStreams() - ownStreams }

// announcesBody reports whether a write is the header of one of yamux's frames of data. yamux writes
// such a header by itself, and then the whole body.
func announcesBody(header []byte) bool {
	const size, typeData = 12, 0
	return len(header) == size && header[1] == typeData && binary.BigEndian.Uint32(header[8:]) > 0
}

// readOffer picks the protocol's variables out of a command that go-plugin has made, and returns them
// with the versions that they offer. They follow the host's own environment, and begin with the
// cookie and the lowest port.
func readOffer(env []string) (protocol []string, offered dialect.Family, _ error) {
	for i, entry := range slices.Backward(env) {
		if i > 0 && strings.HasPrefix(entry, handshake.EnvMinPort+"=") {
			protocol = slices.Clone(env[i-1:])
			break
		}
	}
	if protocol == nil {
		return nil, nil, errUnknownVersion
	}
	key, value, _ := strings.Cut(protocol[0], "=")
	for _, entry := range protocol {
		versions, ok := strings.CutPrefix(entry, handshake.EnvVersions+"=")
		if !ok {
			continue
		}
		for _, version := range handshake.ParseVersions(versions) {
			offered = append(offered, dialect.Protocol{Version: version, CookieKey: key, CookieValue: value})
		}
	}
	if len(offered) == 0 {
		return nil, nil, errors.New("the host offers no version; set ClientConfig.Plugins")
	}
	return protocol, offered, nil
}
