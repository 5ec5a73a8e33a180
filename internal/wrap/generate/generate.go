// Package generate is "goplugin wrap": it turns Go interfaces into a .proto file, its messages, and
// the Go code to serve and launch them.
//
// It works in stages. It loads the package, builds a schema from its types, and gives that schema
// the numbers of the committed .proto. It then prints the new .proto and compiles it, so that the
// messages and the handshake come from the same file that other languages generate from.
package generate

import (
	"context"
	"errors"
	"fmt"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Config is the command line.
type Config struct {
	// Dir holds the package.
	Dir string
	// Types are the names of the interfaces.
	Types []string
	// Omit lists fields and methods to leave out, each as [package.]Type.Name.
	Omit []string
	// Register lists the types that an interface can hold by value, each as [package.]Type.
	Register []string
	// Optional lists the interfaces that a proxy has if its value does. An element is
	// Interface=Optional, or another optional interface for the same Interface as the element
	// before it.
	Optional []string
	// Streams is set for goplugin's own package of io's interfaces, which all others use.
	Streams bool
	// ProtoPackage is empty to keep that of the committed .proto, or else to derive one.
	ProtoPackage string
}

// Output is what belongs in the generated package.
type Output struct {
	Dir      string
	Files    []File
	Warnings []string
}

// File is a file in [Output.Dir].
type File struct {
	Name    string
	Content []byte
}

// Generate returns every file, or every mistake that it finds. It writes nothing.
func Generate(ctx context.Context, config Config) (*Output, error) {
	src, err := load(ctx, config.Dir)
	if err != nil {
		return nil, err
	}
	place := newPlace(src)
	committed, err := readContract(ctx, place)
	if err != nil {
		return nil, err
	}
	r := &reporter{src: src}
	pkg, committed, err := choosePackage(r, config.ProtoPackage, place, committed)
	if err != nil {
		return nil, err
	}
	s := buildSchema(r, config, committed)
	s.pkg = pkg
	if err := r.err(); err != nil {
		return nil, err
	}
	s.follow(r, committed, place.shown(place.protoFile()))
	s.addOwnFields()
	code := newGoFile(r, s, place)
	if err := r.err(); err != nil {
		return nil, err
	}

	contract := s.print(place)
	descriptor, err := compile(ctx, s.source(place), contract)
	if err != nil {
		return nil, fmt.Errorf("the generated .proto does not compile, which is a bug in goplugin: %w", err)
	}
	messages, goNames, err := generateMessages(descriptor)
	if err != nil {
		return nil, err
	}
	glue, err := code.render(descriptor, goNames)
	if err != nil {
		return nil, err
	}
	files := []File{{place.protoFile(), contract}, {place.messagesFile(), messages}, {place.goFile(), glue}}
	return &Output{Dir: place.dir, Files: files, Warnings: r.warnings}, nil
}

// place is where the generated package goes.
type place struct {
	dir, importPath, name string
	// stem starts the name of each file. It has no underscore, so Go cannot take its end for a
	// build constraint.
	stem string
}

func newPlace(src *source) place {
	stem := strings.ToLower(strings.ReplaceAll(ascii(src.pkg.Name), "_", ""))
	name := strings.TrimLeft(ascii(src.pkg.Name), "_") + "plugin"
	return place{dir: filepath.Join(src.pkg.Dir, name), importPath: src.pkg.PkgPath + "/" + name, name: name,
		stem: stem}
}

func (p place) protoFile() string        { return p.stem + ".proto" }
func (p place) messagesFile() string     { return p.stem + ".pb.go" }
func (p place) goFile() string           { return p.stem + "_goplugin.go" }
func (p place) shown(name string) string { return Shorten(filepath.Join(p.dir, name)) }

// Shorten makes a path relative if it is below the working directory.
func Shorten(path string) string {
	if dir, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return path
}

// reporter collects mistakes and warnings, each with its place in the Go source.
type reporter struct {
	src                *source
	mistakes, warnings []string
}

func (r *reporter) refuse(at token.Pos, format string, args ...any) {
	r.add(&r.mistakes, at, format, args...)
}

func (r *reporter) warn(at token.Pos, format string, args ...any) {
	r.add(&r.warnings, at, format, args...)
}

func (r *reporter) add(list *[]string, at token.Pos, format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if at.IsValid() {
		line = r.src.position(at) + ": " + line
	}
	if !slices.Contains(*list, line) {
		*list = append(*list, line)
	}
}

func (r *reporter) err() error {
	if len(r.mistakes) == 0 {
		return nil
	}
	return errors.New(strings.Join(r.mistakes, "\n"))
}

// site is where a type is used, for a message about that type.
type site struct {
	pos token.Pos
	// name is like "Stats.Done" or "Finder.Find: parameter needle".
	name string
	// remedy is the way to leave the value out, if there is one.
	remedy string
	// hint names the service or message of a type that has no name of its own.
	hint string
}
