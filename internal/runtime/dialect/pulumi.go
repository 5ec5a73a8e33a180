package dialect

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// Pulumi is the name of the preset for Pulumi's plugins.
const Pulumi = "pulumi"

const (
	pulumiProvidersVariable = "PULUMI_DEBUG_PROVIDERS"
	pulumiLanguagesVariable = "PULUMI_DEBUG_LANGUAGES"
)

// pulumiKind is one of Pulumi's kinds of plugin, which the engine launches and attaches to in different ways.
type pulumiKind struct{ filePrefix, service string }

var (
	pulumiProvider  = pulumiKind{"pulumi-resource-", "pulumirpc.ResourceProvider"}
	pulumiLanguage  = pulumiKind{"pulumi-language-", "pulumirpc.LanguageRuntime"}
	pulumiAnalyzer  = pulumiKind{"pulumi-analyzer-", "pulumirpc.Analyzer"}
	pulumiConverter = pulumiKind{"pulumi-converter-", "pulumirpc.Converter"}
)

// pulumiKindOf goes by the file's name first, as the engine does, since one program may serve several kinds.
func pulumiKindOf(program Program) pulumiKind {
	kinds := []pulumiKind{pulumiProvider, pulumiLanguage, pulumiAnalyzer, pulumiConverter}
	i := slices.IndexFunc(kinds, func(kind pulumiKind) bool { return strings.HasPrefix(program.Name, kind.filePrefix) })
	if i < 0 {
		i = slices.IndexFunc(kinds, func(kind pulumiKind) bool { return slices.Contains(program.Services, kind.service) })
	}
	return kinds[max(i, 0)]
}

// pulumiName strips what file names add to a plugin's name: "pulumi-language-go.exe" is "go".
func pulumiName(file string) string {
	return regexp.MustCompile(`^pulumi-(resource|language|analyzer|converter)-|(_v\d.*|\.exe)$`).ReplaceAllString(file, "")
}

func init() { register(pulumi{}) }

// pulumi has no cookie, no negotiation and no TLS. The host, which Pulumi calls
// the engine, passes its address as an argument, and the plugin prints a port.
type pulumi struct{}

func (pulumi) Traits() Traits {
	return Traits{
		Preset: Pulumi, Family: "pulumi", Versions: []int{1}, FilePrefix: pulumiProvider.filePrefix,
		AttachVariables: []string{pulumiProvidersVariable, pulumiLanguagesVariable}, MaxMessage: 400 << 20,
		HostListens: true, StopsOnInterrupt: true, ForeignAttach: true,
	}
}

func (pulumi) Offer(o Offer) (args, env []string) { return []string{o.HostAddress}, nil }

func (pulumi) ParseHandshake(text string) (handshake.Line, error) { return handshake.ParsePort(text) }

func (pulumi) AttachVariable(program Program) string {
	if pulumiKindOf(program) == pulumiLanguage {
		return pulumiLanguagesVariable
	}
	return pulumiProvidersVariable
}

// FindRunning reads a list of the form name:port,name:port.
func (pulumi) FindRunning(value, name string, family Protocol) (attach.Details, error) {
	if err := attach.CheckNotDetails(value); err != nil {
		return attach.Details{}, err
	}
	for entry := range strings.SplitSeq(value, ",") {
		listed, port, _ := strings.Cut(strings.TrimSpace(entry), ":")
		if listed != pulumiName(name) {
			continue
		}
		line, err := handshake.ParsePort(port)
		if err != nil {
			return attach.Details{}, fmt.Errorf("the entry for %s is not name:port", listed)
		}
		return attach.Details{Name: name, Network: line.Network, Address: line.Address, Protocols: []handshake.Protocol{family.Describe()}}, nil
	}
	return attach.Details{}, attach.ErrNotListed
}

// Attach gives a running provider the address that it did not get as an argument.
func (pulumi) Attach(ctx context.Context, plugin Plugin) error {
	for _, path := range plugin.methodsNamed("Attach") {
		if err := plugin.Call(ctx, path, &wire.PulumiAttach{Address: plugin.HostAddress}, new(emptypb.Empty)); err != nil {
			return fmt.Errorf("attach: %w", err)
		}
	}
	return nil
}

// AskToExit does as Pulumi's engine does: it calls Cancel, and then sends SIGINT.
func (pulumi) AskToExit(ctx context.Context, plugin Plugin) bool {
	for _, path := range plugin.methodsNamed("Cancel") {
		_ = plugin.Call(ctx, path, new(emptypb.Empty), new(emptypb.Empty)) // Any answer is an acknowledgement.
	}
	plugin.Interrupt()
	return true
}

func (p Plugin) methodsNamed(name string) []string {
	var paths []string
	for _, path := range p.Methods {
		if _, method := wire.Split(path); method == name {
			paths = append(paths, path)
		}
	}
	return paths
}

// Recognize looks for the engine's address among the arguments. The value of --tracing can be an address too.
func (pulumi) Recognize(launch Launch, _ Protocol) Invitation {
	for i, arg := range launch.Args {
		isValue := i > 0 && strings.TrimLeft(launch.Args[i-1], "-") == "tracing"
		if !isValue && handshake.CheckLocal("tcp", arg) == nil {
			return Invitation{Launched: true, HostAddress: arg}
		}
	}
	// The engine passes no address to a converter, and cannot attach to one.
	if pulumiKindOf(launch.Program) == pulumiConverter && launch.Getenv(handshake.EnvDebug) == "" {
		return Invitation{Launched: true}
	}
	return Invitation{Waits: true}
}

func (pulumi) Announce(line handshake.Line) string { return portOf(line.Address) + "\n" }

func (pulumi) AnnounceWaiting(details attach.Details, _ string) (Waiting, error) {
	port := portOf(details.Address)
	return Waiting{FirstLine: port + "\n", Value: pulumiName(details.Name) + ":" + port}, nil
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // The address is that of the plugin's own TCP listener.
	return port
}

// Interceptor serves an engine that attaches. Such an engine sends its address in
// the first field of Handshake and of Attach. It insists that a provider's Attach
// succeeds, and a language host's Handshake, so those do even if the plugin leaves them out.
func (pulumi) Interceptor(learnHost func(address string) error) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		service, method := wire.Split(info.FullMethod)
		message, ok := req.(proto.Message)
		if !ok || method != "Handshake" && method != "Attach" {
			return handle(ctx, req)
		}
		if address := firstString(message.ProtoReflect()); address != "" {
			if err := learnHost(address); err != nil {
				return nil, err
			}
		}
		reply, err := handle(ctx, req)
		if (method == "Attach" || service == pulumiLanguage.service) && fault.LacksMethod(err, info.FullMethod) {
			return new(emptypb.Empty), nil
		}
		return reply, err
	}
}

// Warn calls the engine's Log method for a provider, whose stderr the engine shows only with --debug.
func (pulumi) Warn(ctx context.Context, host Call, plugin Program, text string) {
	if pulumiKindOf(plugin) != pulumiProvider {
		return
	}
	// The request is encoded by hand, because registering Pulumi's messages would clash with Pulumi's SDK.
	const severityField, messageField, warning = 1, 2, 2
	fields := protowire.AppendVarint(protowire.AppendTag(nil, severityField, protowire.VarintType), warning)
	fields = protowire.AppendString(protowire.AppendTag(fields, messageField, protowire.BytesType), strings.ToValidUTF8(text, "\uFFFD"))
	request := new(emptypb.Empty)
	request.ProtoReflect().SetUnknown(fields)
	_ = host(ctx, "/pulumirpc.Engine/Log", request, new(emptypb.Empty)) // The text is on stderr as well.
}

// firstString returns field number 1 of a message, if that field is a string.
func firstString(message protoreflect.Message) string {
	field := message.Descriptor().Fields().ByNumber(1)
	if field == nil || field.Kind() != protoreflect.StringKind || field.IsList() {
		return ""
	}
	return message.Get(field).String()
}
