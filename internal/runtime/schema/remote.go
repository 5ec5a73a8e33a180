package schema

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	// maxSerialized and maxDecoded bound what one package's schema can make the host hold.
	maxSerialized = 16 << 20
	maxDecoded    = 128 << 20
	// serviceHandle is the message through which a service that no Hello lists can be called.
	serviceHandle = "goplugin.v1.ServiceHandle"
)

var errTooLarge = fmt.Errorf("it is over %d MiB, or would decode to over %d MiB", maxSerialized>>20, maxDecoded>>20)

// Remote is a plugin, as its host sees it.
type Remote struct {
	Hello *wire.Hello
	// HostServices names the services that the host serves to the plugin.
	HostServices []string
	// Call makes one of the protocol's own calls.
	Call func(ctx context.Context, method string, req, reply proto.Message) error
	// PartSize is the most bytes that fit in one reply.
	PartSize int
}

// Compare compares the plugin's schemas with this program's. It makes no call if their digests are equal.
func (r Remote) Compare(ctx context.Context) (*Comparison, error) {
	served := slices.Clone(r.HostServices)
	for _, service := range r.Hello.GetServices() {
		served = append(served, service.GetName())
	}
	digests := map[string][]byte{}
	for _, digest := range r.Hello.GetSchemas() {
		digests[digest.GetPackage()] = digest.GetSha256()
	}
	comparison := NewComparison("the host", "the plugin")
	for _, name := range packagesOf(served) {
		digest, listed := digests[name]
		if !listed {
			continue
		}
		ours := findLinked(name)
		if ours == nil || bytes.Equal(digest, ours.digest[:]) {
			continue
		}
		own := new(wire.Schema)
		theirs, err := r.read(ctx, name)
		if err = errors.Join(err, proto.Unmarshal(ours.serialized, own)); err != nil {
			return nil, fmt.Errorf("read the plugin's schema of package %q: %w", name, err)
		}
		comparison.Add(inUse(own, served), theirs)
	}
	if comparison.gaveUp() {
		return nil, errors.New("the plugin's schema differs from the host's in too many places to compare; " +
			"build both from compatible .proto files")
	}
	return comparison, nil
}

// inUse drops the services that neither side serves, unless a handle could lead to them.
func inUse(schema *wire.Schema, served []string) *wire.Schema {
	if !slices.ContainsFunc(schema.GetMessages(), func(m *wire.MessageSchema) bool { return m.GetName() == serviceHandle }) {
		schema.Services = slices.DeleteFunc(schema.Services, func(s *wire.ServiceSchema) bool { return !slices.Contains(served, s.GetName()) })
	}
	return schema
}

func (r Remote) read(ctx context.Context, name string) (*wire.Schema, error) {
	var serialized []byte
	for more := true; more; {
		part := new(wire.SchemaPart)
		request := &wire.SchemaRequest{Package: name, Offset: uint32(len(serialized)), Size: uint32(r.PartSize)}
		if err := r.Call(ctx, wire.MethodReadSchema, request, part); err != nil {
			return nil, err
		}
		if len(serialized)+len(part.GetData()) > maxSerialized {
			return nil, errTooLarge
		}
		serialized = append(serialized, part.GetData()...)
		more = len(part.GetData()) >= r.PartSize
	}
	schema := new(wire.Schema)
	_, err := memory.NewBudget(maxDecoded).Measure(serialized, schema)
	if err != nil {
		return nil, errTooLarge
	}
	return schema, proto.Unmarshal(serialized, schema)
}
