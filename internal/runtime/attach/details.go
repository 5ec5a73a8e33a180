// Package attach reads and writes the details and the environment variables
// that tell a host how to reach a plugin that is already running.
package attach

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
)

// format is the version of [Details]. Users store details, so every release must read all earlier formats.
const format = 1

// Details is all that a host needs to connect to a running plugin.
type Details struct {
	Format  int    `json:"goplugin_attach"`
	Name    string `json:"name"`
	PID     int    `json:"pid"`
	Network string `json:"network"`
	Address string `json:"address"`
	// Protocols is what the plugin serves at that address.
	Protocols []handshake.Protocol `json:"protocols"`
	// Launched means that a host started the plugin, so Close shuts the plugin down and does not only disconnect.
	Launched bool `json:"launched,omitempty"`
	// Dir is the launched plugin's socket directory.
	Dir string `json:"dir,omitempty"`
	// TLS is nil for plaintext.
	TLS *TLS `json:"tls,omitempty"`
}

// TLS holds DER certificates and the host's PKCS #8 key.
type TLS struct {
	PluginCertificate []byte `json:"plugin_certificate"`
	HostCertificate   []byte `json:"host_certificate"`
	HostKey           []byte `json:"host_key"`
}

// NewTLS records a host's identity and the certificate that it trusts.
func NewTLS(host mtls.Identity, pluginCertificate []byte) (*TLS, error) {
	key, err := x509.MarshalPKCS8PrivateKey(host.Key)
	if err != nil {
		return nil, err
	}
	return &TLS{PluginCertificate: pluginCertificate, HostCertificate: host.Certificate, HostKey: key}, nil
}

// Host returns the host's identity.
func (t *TLS) Host() (mtls.Identity, error) {
	parsed, err := x509.ParsePKCS8PrivateKey(t.HostKey)
	key, ok := parsed.(*ecdsa.PrivateKey)
	if err != nil || !ok {
		return mtls.Identity{}, errors.New("the host key in the attach details is damaged")
	}
	return mtls.Identity{Key: key, Certificate: t.HostCertificate}, nil
}

// Encode returns one line of JSON.
func (d Details) Encode() (string, error) {
	d.Format = format
	data, err := json.Marshal(d)
	return string(data), err
}

// Decode reads what [Details.Encode] wrote, even after an editor has saved it.
func Decode(text string) (Details, error) {
	var d Details
	if err := json.Unmarshal(plaintext.Decode([]byte(text)), &d); err != nil {
		if path := strings.TrimSpace(text); filepath.IsAbs(path) || exists(path) {
			return Details{}, errors.New("the attach details are a path, and not the JSON that goplugin wrote; pass the file's content")
		}
		return Details{}, fmt.Errorf("the attach details are not the JSON that goplugin wrote: %w", err)
	}
	switch {
	case d.Format > format:
		return Details{}, fmt.Errorf("the attach details have format %d, and this host reads up to %d; upgrade the host", d.Format, format)
	case d.Format < 1 || len(d.Protocols) == 0:
		return Details{}, errors.New(`these are not attach details: "goplugin_attach" or "protocols" is missing`)
	}
	return d, handshake.CheckLocal(d.Network, d.Address)
}
