package golang

import (
	"errors"
	"go/token"

	"github.com/goplugin/goplugin/internal/gen/model"
)

// clientPrefix starts the name of a client's type, as in remoteStore. The usual
// storeClient would clash with the type that protoc-gen-go-grpc declares.
const clientPrefix = "remote"

// declarations are the package-level identifiers that one service needs.
type declarations struct {
	Name, Spec, Unimplemented, Client string
	Serve, Launch, Bind, Dispense     string
	// The adapter's name is reserved even without hashicorp_adapter, so that adding the parameter renames nothing.
	GRPCPlugin, HandshakeConfig string
}

func declarationsFor(name string) declarations {
	return declarations{
		Name:            name,
		Spec:            name + "Spec",
		Unimplemented:   "Unimplemented" + name,
		Client:          clientPrefix + name,
		Serve:           "Serve" + name,
		Launch:          "Launch" + name,
		Bind:            "Bind" + name,
		Dispense:        "Dispense" + name,
		GRPCPlugin:      name + "GRPCPlugin",
		HandshakeConfig: name + "HandshakeConfig",
	}
}

func serviceIdentifiers(name string) []string {
	d := declarationsFor(name)
	return []string{d.Name, d.Spec, d.Unimplemented, d.Client, d.Serve, d.Launch, d.Bind, d.Dispense, d.GRPCPlugin, d.HandshakeConfig}
}

var goName = model.NameOption{Field: "go_name", Check: func(name string) error {
	if !token.IsIdentifier(name) || !token.IsExported(name) {
		return errors.New(`use an exported Go identifier such as "Store"`)
	}
	return nil
}}

// newMethodScope holds the methods for which go vet demands the signature of
// a standard interface.
func newMethodScope() model.Scope {
	s := make(model.Scope)
	s.Reserve("the standard library",
		"GobDecode", "GobEncode", "MarshalJSON", "MarshalXML", "ReadByte", "ReadRune",
		"UnmarshalJSON", "UnmarshalXML", "UnreadByte", "UnreadRune", "WriteByte")
	return s
}
