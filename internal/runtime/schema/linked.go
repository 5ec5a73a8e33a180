package schema

import (
	"crypto/sha256"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// linked is the schema of one protobuf package that is linked into this program.
type linked struct {
	serialized []byte
	digest     [sha256.Size]byte
}

// linkedKey has the number of a package's files, because a program can register more files while it runs.
type linkedKey struct {
	pkg   protoreflect.FullName
	files int
}

// linkedCache maps each linkedKey to a func() *linked.
var linkedCache sync.Map

// findLinked returns nil if the program has no service in the package.
func findLinked(name string) *linked {
	key := linkedKey{pkg: protoreflect.FullName(name)}
	key.files = protoregistry.GlobalFiles.NumFilesByPackage(key.pkg)
	if key.files == 0 {
		return nil // The name may be the other side's invention, so it must not grow the cache.
	}
	load, _ := linkedCache.LoadOrStore(key, sync.OnceValue(func() *linked { return describePackage(key.pkg) }))
	return load.(func() *linked)()
}

func describePackage(name protoreflect.FullName) *linked {
	var services []protoreflect.ServiceDescriptor
	// Reading a descriptor can take the registry's lock, so the files are collected first.
	var files []protoreflect.FileDescriptor
	protoregistry.GlobalFiles.RangeFilesByPackage(name, func(file protoreflect.FileDescriptor) bool {
		files = append(files, file)
		return true
	})
	for _, file := range files {
		for i := range file.Services().Len() {
			services = append(services, file.Services().Get(i))
		}
	}
	serialized, err := proto.Marshal(Describe(services...))
	if err != nil || len(services) == 0 { // Only a name that is not UTF-8 fails, and no compiler allows one.
		return nil
	}
	return &linked{serialized, sha256.Sum256(serialized)}
}

// Digests identifies the packages of those of the services whose descriptors this program has.
func Digests(services []string) []*wire.SchemaDigest {
	var digests []*wire.SchemaDigest
	for _, name := range packagesOf(services) {
		if found := findLinked(name); found != nil {
			digests = append(digests, &wire.SchemaDigest{Package: name, Sha256: found.digest[:]})
		}
	}
	return digests
}

func packagesOf(services []string) []string {
	packages := make([]string, len(services))
	for i, service := range services {
		packages[i] = string(protoreflect.FullName(service).Parent())
	}
	slices.Sort(packages)
	return slices.Compact(packages)
}

// Read answers the host's request for a part of a schema. A package that the program lacks is empty.
func Read(request *wire.SchemaRequest) *wire.SchemaPart {
	found := findLinked(request.GetPackage())
	if found == nil {
		return new(wire.SchemaPart)
	}
	rest := found.serialized[min(int64(request.GetOffset()), int64(len(found.serialized))):]
	return &wire.SchemaPart{Data: rest[:min(int64(request.GetSize()), int64(len(rest)))]}
}
