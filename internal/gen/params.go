package gen

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"golang.org/x/mod/module"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/pluginpb"

	"github.com/goplugin/goplugin/internal/gen/golang"
	"github.com/goplugin/goplugin/internal/gen/model"
	"github.com/goplugin/goplugin/internal/gen/typescript"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
)

// params are the values of the generator's parameters.
type params struct {
	// text is every parameter, without the quotes and spaces that protogen would take literally.
	text       string
	defaults   model.Defaults
	lang       language
	golang     golang.Params
	typescript typescript.Params
}

// A parameter is one name=value pair that the generator accepts.
type parameter struct {
	name, value, help string
	prefix            bool                            // a .proto's path follows the name
	set               func(p *params, v string) error // nil if only protogen needs it
	only              language                        // empty if it is for every language
	instead           string                          // ends the advice to remove it in another language
}

// besideMessages answers a parameter that would move the output.
const besideMessages = "; the output lies beside the messages, at the path of its .proto"

var parameters = []parameter{
	{name: "lang", value: "go|typescript|python", help: "the language to write (default go)", set: (*params).setLang},
	{name: "paths", only: langGo, instead: besideMessages, value: "import|source_relative", help: "place files by Go import path (default) or by .proto path", set: (*params).setPaths},
	{name: "module", only: langGo, instead: besideMessages, value: "PREFIX", help: "remove this module path from the output paths", set: func(p *params, v string) error {
		p.golang.Module = v
		return nil
	}},
	{name: "M", only: langGo, prefix: true, value: "IMPORT_PATH", help: "override the go_package of a .proto file"},
	{name: "annotate_code", only: langGo, help: "also write .meta files for code indexers", set: func(p *params, v string) error {
		return setSwitch(&p.golang.AnnotateCode, v)
	}},
	{name: "default_api_level", only: langGo, value: "LEVEL", help: "accepted as by protoc-gen-go; the output suits every level"},
	{name: "apilevelM", only: langGo, prefix: true, value: "LEVEL", help: "the same, for one .proto file"},
	{name: "package_suffix", only: langGo, instead: besideMessages, value: "SUFFIX", help: `name the output package (default "plugin"); empty for the message package`, set: (*params).setPackageSuffix},
	{name: "out_package", only: langGo, instead: besideMessages, value: "IMPORT_PATH[;NAME]", help: "generate into this Go package", set: (*params).setOutPackage},
	{name: "cookie_key", value: "NAME", help: "the cookie's environment variable (default " + dialect.DefaultCookieKey + ")", set: func(p *params, v string) error {
		p.defaults.Handshake.CookieKey = &v
		return model.CheckCookieKey(v)
	}},
	{name: "cookie_value", value: "TEXT", help: "the cookie (default: the proto package without its version)", set: func(p *params, v string) error {
		p.defaults.Handshake.CookieValue = &v
		return model.CheckCookieValue(v)
	}},
	{name: "protocol_version", value: "N", help: "the version to negotiate (default: the proto package's, or 1)", set: (*params).setProtocolVersion},
	{name: "preset", value: strings.Join(dialect.Presets(), "|"), help: "use that program's handshake", set: (*params).setPreset},
	{name: "import_extension", only: langTypeScript, value: "js|ts|none", help: "end relative imports as protoc-gen-es does (default js)", set: (*params).setImportExtension},
	{name: "hashicorp_adapter", only: langGo, help: "also generate a GRPCPlugin for hashicorp/go-plugin", set: func(p *params, v string) error {
		return setSwitch(&p.golang.HashicorpAdapter, v)
	}},
}

// ParameterHelp lists the parameters, one to an indented line.
func ParameterHelp() string {
	var help strings.Builder
	table := tabwriter.NewWriter(&help, 0, 0, 2, ' ', 0)
	for _, p := range parameters {
		form := p.name
		if p.prefix {
			form += "<file>"
		}
		if p.value != "" {
			form += "=" + p.value
		}
		if p.only != "" {
			p.help = string(p.only) + ": " + p.help
		}
		_, _ = fmt.Fprintf(table, "  %s\t%s\n", form, p.help) // A Builder cannot fail.
	}
	_ = table.Flush()
	return help.String()
}

func findParameter(name string) (parameter, bool) {
	for _, p := range parameters {
		if name == p.name || p.prefix && strings.HasPrefix(name, p.name) {
			return p, true
		}
	}
	return parameter{}, false
}

// check refuses a pair that protogen, or a parameter's setter, would ignore or take for something
// else.
func (p parameter) check(given pair, files []*descriptorpb.FileDescriptorProto) error {
	file := strings.TrimPrefix(given.name, p.name)
	isKnown := func(known *descriptorpb.FileDescriptorProto) bool { return known.GetName() == file }
	switch {
	case p.prefix && !strings.HasSuffix(file, ".proto") && !slices.ContainsFunc(files, isKnown):
		return unknownParameter(given.name) // Module is not M with a file named odule.
	case given.value == "" && (p.prefix || p.name == "module"):
		return fmt.Errorf("parameter %s has no value: write %[1]s=%s", given.name, p.value)
	}
	return nil
}

func unknownParameter(name string) error {
	return fmt.Errorf("unknown parameter %q; the valid ones are:\n%s", name, strings.TrimSuffix(ParameterHelp(), "\n"))
}

func parseParams(req *pluginpb.CodeGeneratorRequest) (*params, error) {
	pairs, err := splitParams(req.GetParameter())
	if err != nil {
		return nil, err
	}
	standard, _ := dialect.ByPreset("")
	p := &params{
		text:       joinParams(pairs),
		defaults:   model.Defaults{Traits: standard.Traits()},
		lang:       langGo,
		golang:     golang.Params{PackageSuffix: "plugin"},
		typescript: typescript.Params{ImportExtension: ".js"},
	}
	given := make(map[string]bool)
	for _, pair := range pairs {
		known, ok := findParameter(pair.name)
		if !ok {
			return nil, unknownParameter(pair.name)
		}
		if err := known.check(pair, req.GetProtoFile()); err != nil {
			return nil, err
		}
		given[pair.name] = true
		if known.set != nil {
			if err := known.set(p, pair.value); err != nil {
				return nil, fmt.Errorf("parameter %s=%q: %w", pair.name, pair.value, err)
			}
		}
	}
	if err := p.checkLanguage(pairs); err != nil {
		return nil, err
	}
	if err := checkRepeats(pairs); err != nil {
		return nil, err
	}
	if given["out_package"] && given["package_suffix"] {
		return nil, errors.New("parameters out_package and package_suffix both name the output package: remove one")
	}
	if !p.defaults.Traits.Negotiates {
		for _, name := range []string{"cookie_key", "cookie_value", "protocol_version"} {
			if given[name] {
				return nil, fmt.Errorf("parameter %s: %w", name, model.NoHandshakeError(p.defaults.Traits))
			}
		}
		if p.golang.HashicorpAdapter {
			return nil, fmt.Errorf("parameter hashicorp_adapter: hashicorp/go-plugin cannot speak the protocol of preset=%s: remove one", p.defaults.Traits.Preset)
		}
	}
	return p, nil
}

// checkRepeats refuses two values for one parameter, of which the first would be ignored.
func checkRepeats(pairs []pair) error {
	first := make(map[string]pair)
	for _, p := range pairs {
		if known, _ := findParameter(p.name); known.value == "" {
			p.value, p.hasValue = cmp.Or(p.value, "true"), true // A switch with no value is on.
		}
		if earlier, repeated := first[p.name]; repeated && earlier.value != p.value {
			return fmt.Errorf("parameters %s and %s contradict each other: remove one", earlier, p)
		}
		first[p.name] = p
	}
	return nil
}

func setSwitch(target *bool, value string) error {
	if value != "" && value != "true" && value != "false" {
		return errors.New(`use "true", "false" or no value`)
	}
	*target = value != "false"
	return nil
}

func (p *params) setPaths(value string) error {
	if value != "import" && value != "source_relative" {
		return errors.New(`use "import" or "source_relative"`)
	}
	p.golang.SourceRelative = value == "source_relative"
	return nil
}

var suffixPattern = regexp.MustCompile(`^\w*$`)

func (p *params) setPackageSuffix(value string) error {
	if !suffixPattern.MatchString(value) {
		return errors.New("it ends a Go package name, so use only ASCII letters, digits and underscores")
	}
	p.golang.PackageSuffix = value
	return nil
}

func (p *params) setOutPackage(value string) error {
	importPath, name, named := strings.Cut(value, ";")
	if err := module.CheckImportPath(importPath); err != nil {
		return fmt.Errorf("use a full Go import path such as example.com/app/storeplugin: %w", err)
	}
	if named && (!token.IsIdentifier(name) || name == "_") {
		return errors.New("put a Go package name after the semicolon, or remove it")
	}
	p.golang.OutPackage, p.golang.OutPackageName = protogen.GoImportPath(importPath), name
	return nil
}

// setImportExtension takes the spellings that protoc-gen-es does, so that both can be given the
// same.
func (p *params) setImportExtension(value string) error {
	switch value {
	case "js", ".js", "ts", ".ts":
		p.typescript.ImportExtension = "." + strings.TrimPrefix(value, ".")
	case "none", "":
		p.typescript.ImportExtension = ""
	default:
		return errors.New(`use "js", "ts" or "none"`)
	}
	return nil
}

func (p *params) setProtocolVersion(value string) error {
	version, err := strconv.ParseInt(value, 10, 32)
	if err != nil || version < 0 {
		return model.ErrVersionRange
	}
	p.defaults.Handshake.Version = new(int32(version))
	return nil
}

func (p *params) setPreset(value string) error {
	d, ok := dialect.ByPreset(value)
	if !ok || value == "" {
		return fmt.Errorf(`use "%s"`, strings.Join(dialect.Presets(), `" or "`))
	}
	p.defaults.Traits = d.Traits()
	return nil
}
