// Package dialect holds what differs between launch protocols: the environment,
// the handshake, the greeting and the way to ask a plugin to exit.
//
// Each protocol is one file, which registers a [Dialect]. Other packages call its
// methods and read its [Traits], and never ask which protocol they have.
package dialect

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Dialect is both sides of one launch protocol.
type Dialect interface {
	Traits() Traits

	// Offer returns what a host adds to a plugin's arguments and environment.
	Offer(Offer) (args, env []string)
	// ParseHandshake reads a line of a plugin's stdout. Ordinary output gives [handshake.ErrNotHandshake].
	ParseHandshake(text string) (handshake.Line, error)
	// AttachVariable returns the one of [Traits.AttachVariables] in which hosts look for a program.
	AttachVariable(Program) string
	// FindRunning looks a plugin up by name in the value of its attach variable.
	FindRunning(value, name string, family Protocol) (attach.Details, error)
	// Attach tells a plugin that was already running what a launch would have told it.
	Attach(context.Context, Plugin) error
	// AskToExit reports false if the plugin has no way to be asked.
	AskToExit(context.Context, Plugin) bool

	// Recognize reports whether a host of this protocol started the plugin.
	Recognize(Launch, Protocol) Invitation
	// Announce returns the line of stdout that leads a host to the plugin.
	Announce(handshake.Line) string
	// AnnounceWaiting returns the value of the attach variable that leads a host
	// to a plugin that no host started. The plugin may keep a file in dir.
	AnnounceWaiting(details attach.Details, dir string) (Waiting, error)
	// Interceptor returns a plugin's interceptor for calls that carry the host's address, or nil.
	Interceptor(learnHost func(address string) error) grpc.UnaryServerInterceptor
	// Warn shows a plugin's text to the user, if the host would hide that text on the plugin's stderr.
	Warn(ctx context.Context, host Call, plugin Program, text string)
}

// Call makes a unary call to the other side.
type Call func(ctx context.Context, method string, req, reply proto.Message) error

// Program tells apart the kinds of plugin that one protocol has.
type Program struct {
	// Name is the name of the plugin's file.
	Name string
	// Services has the full names of what the plugin serves, where those are known.
	Services []string
}

// Traits are the facts about a protocol.
type Traits struct {
	// Preset is the name by which users choose the protocol. The default protocol has none.
	Preset string
	// Family, the cookie and Versions are set where the protocol fixes them for all of its plugins.
	Family                 string
	CookieKey, CookieValue string
	Versions               []int
	// FilePrefix starts the file name of the protocol's plugins, by convention.
	FilePrefix string
	// AttachVariables name running plugins that a host should use in place of starting them.
	AttachVariables []string
	// MaxMessage, if it is set, is the default limit on one message, in bytes.
	MaxMessage int

	// Negotiates means that the host sets a cookie and offers versions, of which the plugin picks one.
	Negotiates bool
	// PrivateSockets means mutual TLS on Unix sockets. Otherwise both sides use plaintext on loopback TCP.
	PrivateSockets bool
	// SideServices means that plugins serve hashicorp/go-plugin's controller, broker and stdio.
	SideServices bool
	// HostListens means that every host serves calls, and that a launch passes on its address.
	HostListens bool
	// ReadsLogs means that every host parses JSON log records on the plugin's stderr.
	ReadsLogs bool
	// StopsOnInterrupt means that SIGINT is the host's request to exit. Otherwise a plugin ignores it.
	StopsOnInterrupt bool
	// ForeignAttach means that hosts built without goplugin can attach to a waiting
	// plugin. They do so in plaintext, and do not call Hello.
	ForeignAttach bool
}

// Offer is what a host has prepared for one launch.
type Offer struct {
	// Protocol gives the cookie, which is left unset if its value is empty.
	Protocol Protocol
	Versions []int
	// SocketDir and SocketGroup say where the plugin listens, and who else may connect.
	SocketDir, SocketGroup string
	// Certificate is the host's, in DER. It is nil for plaintext.
	Certificate []byte
	// HostAddress is set if the protocol has [Traits.HostListens].
	HostAddress string
}

// Plugin is a running plugin, as its host can reach it.
type Plugin struct {
	Call Call
	// Interrupt sends SIGINT, unless the process is not the host's to signal.
	Interrupt func()
	// Methods lists the paths of the methods that the host's clients were made for.
	Methods     []string
	HostAddress string
}

// Launch is how a plugin's process was started.
type Launch struct {
	Program Program
	Getenv  func(string) string
	Args    []string
}

// Invitation is what a plugin makes of its [Launch] under one protocol.
type Invitation struct {
	// Launched means that a host of the protocol started the plugin.
	Launched bool
	// HostAddress is set if that host passed its address.
	HostAddress string
	// Waits means that no host started the plugin, and that by custom it then waits for one to attach.
	Waits bool
}

// Waiting is how a plugin that no host started makes itself known.
type Waiting struct {
	// FirstLine, if it is set, goes before the instructions for a person, because tools read it.
	FirstLine string
	Value     string
}

var registered = map[string]Dialect{}

func register(d Dialect) { registered[d.Traits().Preset] = d }

// ByPreset returns the dialect of a preset. The empty name gives the default dialect.
func ByPreset(name string) (Dialect, bool) {
	d, ok := registered[name]
	return d, ok
}

// Presets returns the names of the presets, sorted.
func Presets() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(registered)), func(name string) bool { return name == "" })
}
