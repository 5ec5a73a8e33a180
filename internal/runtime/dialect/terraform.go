package dialect

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Terraform is the name of the preset for Terraform's and OpenTofu's providers.
const Terraform = "terraform"

const terraformVariable = "TF_REATTACH_PROVIDERS"

func init() { register(terraform{}) }

// terraform is hashicorp/go-plugin's protocol with a fixed cookie, and with attach details in a variable.
type terraform struct{ hashicorp }

func (d terraform) Traits() Traits {
	traits := d.hashicorp.Traits()
	traits.Preset, traits.Family, traits.Versions = Terraform, "terraform", []int{5, 6}
	traits.CookieKey = "TF_PLUGIN_MAGIC_COOKIE"
	traits.CookieValue = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
	traits.FilePrefix = "terraform-provider-"
	traits.AttachVariables, traits.ForeignAttach = []string{terraformVariable}, true
	return traits
}

func (terraform) AttachVariable(Program) string { return terraformVariable }

// providerType strips what file names add to a provider's type: "terraform-provider-aws_v5.0.0.exe" is "aws".
func providerType(name string) string {
	return regexp.MustCompile(`^terraform-provider-|(_v\d.*|\.exe)$`).ReplaceAllString(name, "")
}

// terraformProvider is an entry of TF_REATTACH_PROVIDERS.
type terraformProvider struct {
	Protocol        string
	ProtocolVersion int
	Pid             int
	// Test keeps Terraform from shutting the provider down.
	Test bool
	Addr struct{ Network, String string }
}

// AnnounceWaiting takes the plugin's name for a source address, or else for a type.
func (terraform) AnnounceWaiting(d attach.Details, _ string) (Waiting, error) {
	provider := terraformProvider{Protocol: "grpc", ProtocolVersion: d.Protocols[0].Version, Pid: d.PID, Test: true}
	provider.Addr.Network, provider.Addr.String = d.Network, d.Address
	source := d.Name
	if !strings.Contains(source, "/") {
		source = "hashicorp/" + providerType(source) // Terraform assumes this namespace when a configuration names no source.
	}
	data, err := json.Marshal(map[string]terraformProvider{source: provider})
	return Waiting{Value: string(data)}, err
}

// FindRunning finds a provider by its type.
func (terraform) FindRunning(value, name string, family Protocol) (attach.Details, error) {
	if err := attach.CheckNotDetails(value); err != nil {
		return attach.Details{}, err
	}
	var providers map[string]terraformProvider
	if err := json.Unmarshal([]byte(value), &providers); err != nil {
		return attach.Details{}, fmt.Errorf("want the JSON that the provider printed: %w", err)
	}
	for _, source := range slices.Sorted(maps.Keys(providers)) {
		if path.Base(source) != providerType(name) {
			continue
		}
		provider := providers[source]
		if provider.Protocol == "netrpc" {
			return attach.Details{}, fmt.Errorf("%s: %w; rebuild it to serve gRPC", source, handshake.ErrNetRPC)
		}
		if family.Version = provider.ProtocolVersion; family.Version == 0 {
			family.Version = 5 // A provider that is older than the ProtocolVersion field speaks protocol 5.
		}
		return attach.Details{
			Name: name, PID: provider.Pid, Network: provider.Addr.Network, Address: provider.Addr.String,
			Protocols: []handshake.Protocol{family.Describe()},
		}, handshake.CheckLocal(provider.Addr.Network, provider.Addr.String)
	}
	return attach.Details{}, attach.ErrNotListed
}
