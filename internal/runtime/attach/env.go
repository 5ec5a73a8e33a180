package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// Variables that name running plugins. People paste attach details into them by mistake,
// and those hold a private key, so no error here may quote a variable's whole value.
const (
	// Env lists files of [Details], separated as PATH is.
	Env          = "GOPLUGIN_ATTACH"
	EnvTerraform = "TF_REATTACH_PROVIDERS"
	EnvPulumi    = "PULUMI_DEBUG_PROVIDERS"
)

// ErrNotListed means that a variable has no entry for the plugin.
var ErrNotListed = errors.New("not listed")

// pastedDetails matches [Details], or the part that has their private key, even after a shell has removed the quotes.
var pastedDetails = regexp.MustCompile(`\{\W*goplugin_attach|host_key\W*:`)

// errMisplacedDetails answers [Details] in the variable of another program.
var errMisplacedDetails = errors.New("it holds goplugin's attach details; set it to what the plugin printed for this variable")

// ShortName strips what file names add to a plugin's name: "terraform-provider-aws_v5.0.0.exe" is "aws".
func ShortName(name string) string {
	return regexp.MustCompile(`^(terraform-provider-|pulumi-resource-)|(_v\d.*|\.exe)$`).ReplaceAllString(name, "")
}

// FromFiles finds a plugin in the value of [Env], by its whole name: store_v1 and store_v2 may run side by side.
func FromFiles(value, name string) (Details, error) {
	var unreadable []error
	for i, file := range filepath.SplitList(value) {
		if file == "" {
			continue // GOPLUGIN_ATTACH=$GOPLUGIN_ATTACH:file leaves an empty entry if the variable was unset.
		}
		text, err := os.ReadFile(file)
		if err != nil {
			unreadable = append(unreadable, explainUnreadable(i, file, err))
			continue
		}
		details, err := Decode(string(text))
		if err != nil {
			unreadable = append(unreadable, fmt.Errorf("%s: %w", file, err))
		} else if strings.TrimSuffix(details.Name, ".exe") == name {
			return details, nil
		}
	}
	switch {
	case len(unreadable) == 0:
		return Details{}, ErrNotListed
	case pastedDetails.MatchString(value):
		return Details{}, errors.New("it holds attach details, where it should name their file; write them to a file that only you can read, and set it to that path")
	}
	return Details{}, errors.Join(unreadable...)
}

// explainUnreadable quotes an entry of [Env] only if the entry is too short to be a key, or is an absolute path.
func explainUnreadable(index int, file string, err error) error {
	const longestQuoted = 40
	if len(file) > longestQuoted && !filepath.IsAbs(file) {
		return fmt.Errorf("entry %d is not a readable file (%w), and is not shown in case it is a secret; set it to the path that the plugin printed", index+1, errors.Unwrap(err))
	}
	return fmt.Errorf("%w; that plugin has probably stopped, so start it again or unset the variable", err)
}

type terraformProvider struct {
	Protocol        string
	ProtocolVersion int
	Pid             int
	// Test keeps Terraform from shutting the provider down.
	Test bool
	Addr struct{ Network, String string }
}

// FormatTerraform returns a value for [EnvTerraform]. The name is a source address, or only a type.
func FormatTerraform(d Details) (string, error) {
	provider := terraformProvider{Protocol: "grpc", ProtocolVersion: d.Protocols[0].Version, Pid: d.PID, Test: true}
	provider.Addr.Network, provider.Addr.String = d.Network, d.Address
	source := d.Name
	if !strings.Contains(source, "/") {
		source = "hashicorp/" + ShortName(source) // Terraform assumes this namespace when a configuration names no source.
	}
	data, err := json.Marshal(map[string]terraformProvider{source: provider})
	return string(data), err
}

// FromTerraform finds a provider in the value of [EnvTerraform], by its type.
func FromTerraform(value, name string, family handshake.Protocol) (Details, error) {
	if pastedDetails.MatchString(value) {
		return Details{}, errMisplacedDetails
	}
	var providers map[string]terraformProvider
	if err := json.Unmarshal([]byte(value), &providers); err != nil {
		return Details{}, fmt.Errorf("want the JSON that the provider printed: %w", err)
	}
	for _, source := range slices.Sorted(maps.Keys(providers)) {
		if path.Base(source) != ShortName(name) {
			continue
		}
		provider := providers[source]
		if provider.Protocol == "netrpc" {
			return Details{}, fmt.Errorf("%s speaks only net/rpc; rebuild it to serve gRPC", source)
		}
		if family.Version = provider.ProtocolVersion; family.Version == 0 {
			family.Version = 5 // A provider that is older than the ProtocolVersion field speaks protocol 5.
		}
		return Details{
			Name: name, PID: provider.Pid, Network: provider.Addr.Network, Address: provider.Addr.String,
			Protocols: []handshake.Protocol{family},
		}, handshake.CheckLocal(provider.Addr.Network, provider.Addr.String)
	}
	return Details{}, ErrNotListed
}

// FromPulumi finds a provider in the value of [EnvPulumi].
func FromPulumi(value, name string, protocol handshake.Protocol) (Details, error) {
	if pastedDetails.MatchString(value) {
		return Details{}, errMisplacedDetails
	}
	for entry := range strings.SplitSeq(value, ",") {
		listed, port, _ := strings.Cut(strings.TrimSpace(entry), ":")
		if listed != ShortName(name) {
			continue
		}
		line, err := handshake.ParsePort(port)
		if err != nil {
			return Details{}, fmt.Errorf("the entry for %s is not name:port", listed)
		}
		return Details{Name: name, Network: line.Network, Address: line.Address, Protocols: []handshake.Protocol{protocol}}, nil
	}
	return Details{}, ErrNotListed
}
