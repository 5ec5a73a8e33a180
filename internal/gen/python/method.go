package python

import (
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/text"
)

// A method is one RPC.
type method struct {
	Doc           string
	Entry         text.List // in the spec's list of methods
	Unimplemented text.List
	Plain, Async  flavor
}

// A flavor is one RPC as the plain classes declare it, or as the async ones do.
type flavor struct {
	Handler, Caller text.List // the signatures in the base class and in the client
	Call            text.List // the body in the client
}

func newMethod(imports *importTable, source *model.Method, claim *model.Claim) *method {
	rpc := source.Desc
	request, _ := imports.class(rpc.Input())
	response, _ := imports.class(rpc.Output())
	m := &method{
		Entry:         items("goplugin.Method(", quote(string(rpc.Name())), quote(claim.Name), request, response, "),"),
		Unimplemented: items("raise NotImplementedError(", quote(string(rpc.FullName())+" is not implemented"), ")"),
		Plain:         newFlavor(imports, source, claim.Name, false),
		Async:         newFlavor(imports, source, claim.Name, true),
	}
	if rpc.IsStreamingClient() {
		m.Entry.Items = append(m.Entry.Items, "client_streams=True")
	}
	if rpc.IsStreamingServer() {
		m.Entry.Items = append(m.Entry.Items, "server_streams=True")
	}
	var timeout string
	if source.Timeout > 0 {
		m.Entry.Items = append(m.Entry.Items, "timeout="+strconv.FormatFloat(source.Timeout.Seconds(), 'f', -1, 64))
		timeout = fmt.Sprintf("A call times out after %v, unless it has a deadline.", source.Timeout)
	}
	m.Doc = docstring(2, append(slices.Clone(source.Comment), timeout, source.Idempotency, prose(claim.Note()), deprecation(source.Doc))...)
	return m
}

func newFlavor(imports *importTable, source *model.Method, name string, async bool) flavor {
	rpc := source.Desc
	_, takes := imports.class(rpc.Input())
	responseClass, _ := imports.class(rpc.Output())
	parameter := "request"
	if rpc.IsStreamingClient() {
		request := takes
		parameter, takes = "requests", imports.generic("Iterable", request)
		if async {
			takes += " | " + imports.generic("AsyncIterable", request)
		}
	}
	call := "self._client." + text.SnakeCase(string(source.Kind)) + "("
	if async && !rpc.IsStreamingServer() {
		call = "await " + call
	}
	handler := handlerSignature(imports, rpc, name, async)
	options := "**options: Unpack[goplugin.CallOptions]"
	return flavor{
		Handler: handler,
		Caller:  items(handler.Open, "self", parameter+": "+takes, options, handler.Close),
		Call:    items("return "+call, quote(string(rpc.Name())), parameter, responseClass, "options", ")"),
	}
}

func handlerSignature(imports *importTable, rpc protoreflect.MethodDescriptor, name string, async bool) text.List {
	_, request := imports.class(rpc.Input())
	_, result := imports.class(rpc.Output())
	iterator := "Iterator"
	if async {
		iterator = "AsyncIterator"
	}
	def, parameter := "def "+name+"(", "request: "+request
	if rpc.IsStreamingClient() {
		parameter = "requests: " + imports.generic(iterator, request)
	}
	switch {
	case rpc.IsStreamingServer():
		// To a type checker, an async generator overrides a plain def that returns an AsyncIterator.
		result = imports.generic(iterator, result)
	case async:
		def = "async " + def
	}
	return items(def, "self", parameter, "context: goplugin.Context", ") -> "+result+":")
}
