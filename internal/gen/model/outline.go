package model

import "google.golang.org/protobuf/reflect/protoreflect"

// An Outline is what a plugin's author writes in one language to implement a service, but for the
// bodies of the handlers. Each string is source code, with the names that the back end generates.
type Outline struct {
	// Imports has the statements that bring those names in. In Go, they are the lines of a block.
	Imports []string
	// Interface is the type that the handlers implement, and Serve is the function that serves them.
	Interface, Serve string
	// Spec describes the service to a host. Only Go has it.
	Spec     string
	Handlers []Handler
}

// A Handler is the outline of one method.
type Handler struct {
	Desc protoreflect.MethodDescriptor
	Kind Kind
	Name string
	// Doc is the comment from the .proto, and ends in a newline unless it is empty.
	Doc       string
	Signature string
	// Request and Response name the types of the messages, where the language needs those names.
	Request, Response string
}
