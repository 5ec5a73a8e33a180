// Package wire holds the messages and method paths of the runtime's own services.
package wire

import (
	"strings"

	protoreflect "google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// ControlService is served by goplugin's runtime, on both sides.
const ControlService = "goplugin.wire.v1.Control"

// Methods of [ControlService].
const (
	MethodHello = "/" + ControlService + "/Hello" // Hello to Hello
	MethodStart = "/" + ControlService + "/Start" // Empty to Empty
	MethodRead  = "/" + ControlService + "/Read"  // HandleRequest to HandleResponse
	MethodWrite = "/" + ControlService + "/Write" // HandleRequest to HandleResponse
	MethodClose = "/" + ControlService + "/Close" // HandleRequest to HandleResponse
	// MethodAbandon is AbandonedCall to Empty.
	MethodAbandon = "/" + ControlService + "/Abandon"
	// MethodCountHandles is Empty to HandleCount, from a host that is about to stop an idle plugin.
	MethodCountHandles = "/" + ControlService + "/CountHandles"
	// MethodDrain is Empty to Empty, from a host that sends no more calls and waits for the last.
	MethodDrain = "/" + ControlService + "/Drain"
	// MethodStacks is StacksRequest to Stacks.
	MethodStacks = "/" + ControlService + "/Stacks"
	// MethodReadSchema is SchemaRequest to SchemaPart.
	MethodReadSchema = "/" + ControlService + "/ReadSchema"
	// MethodStopping is Empty to Empty, from a plugin that is about to stop unasked. The host
	// sends no more calls, and replies when those that it has sent have ended.
	MethodStopping = "/" + ControlService + "/Stopping"
)

// MethodLanes is a stream of LaneRef, answered by one LaneOffer. Lanes last as long as it does.
const MethodLanes = "/goplugin.wire.v1.Lanes/Open"

// Methods of hashicorp/go-plugin's protocol. Registering its protobuf package
// would clash with the real one, so they carry our messages of the same layout.
const (
	MethodShutdown = "/plugin.GRPCController/Shutdown"
	MethodStdio    = "/plugin.GRPCStdio/StreamStdio"
	MethodBroker   = "/plugin.GRPCBroker/StartStream"
	MethodHealth   = "/grpc.health.v1.Health/Check"
	// HealthService is the name whose health a host asks for.
	HealthService = "plugin"
)

// Values of StdioData.Channel.
const (
	ChannelStdout = 1
	ChannelStderr = 2
)

// HandleKey is the metadata key that sends a call to a shared service.
const HandleKey = "goplugin-handle"

// NestedKey is the metadata key of a call that the host makes while serving one of the plugin's.
const NestedKey = "goplugin-nested"

// Metadata keys that follow a chain of nested calls through a plugin that takes no part in it otherwise.
const (
	// ChainKey marks a call that is made while serving a call from some other process.
	ChainKey = "goplugin-chain"
	// WithinKey repeats the value of ChainKey on each call back that the marked call makes.
	WithinKey = "goplugin-within"
)

// CallKey is the metadata key of the number by which a caller can abandon a call: see [MethodAbandon].
const CallKey = "goplugin-call"

// ReleaseKey is the metadata key of a call to [MethodClose] that leaves the value open.
const ReleaseKey = "goplugin-release"

// IsInternal reports whether a method belongs to the protocol and not to the application.
func IsInternal(method string) bool {
	switch method {
	case MethodLanes, MethodShutdown, MethodStdio, MethodBroker, MethodHealth:
		return true
	}
	return strings.HasPrefix(method, "/"+ControlService+"/")
}

// IsAboutHandle reports whether a method reads from, writes to or closes a handle.
func IsAboutHandle(method string) bool {
	return method == MethodRead || method == MethodWrite || method == MethodClose
}

// Split returns the service and the method in a path such as "/pkg.Service/Method".
func Split(path string) (service, method string) {
	service, method, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return service, method
}

// FindMethod returns the descriptor of the method at a path, or nil if the program has none.
func FindMethod(path string) protoreflect.MethodDescriptor {
	service, name := Split(path)
	descriptor, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + name))
	method, _ := descriptor.(protoreflect.MethodDescriptor)
	return method
}

// HandleMessages has the full names of the messages that are handles.
var HandleMessages = []string{"goplugin.v1.ServiceHandle", "goplugin.v1.ReaderHandle", "goplugin.v1.WriterHandle"}
