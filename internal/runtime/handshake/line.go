package handshake

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	coreVersion = "1"
	// A sixth field of up to maxNonCertificate bytes is not a certificate: old plugins put other data there.
	maxNonCertificate = 50
)

// ErrNotHandshake means that a line is ordinary output, such as a banner.
var ErrNotHandshake = errors.New("not a handshake line")

// ErrNetRPC means that a plugin announced hashicorp/go-plugin's net/rpc protocol.
var ErrNetRPC = errors.New("it speaks only net/rpc")

// Line is the line that tells a host where to connect.
type Line struct {
	Version int
	Network string
	Address string
	// Certificate is DER, or nil for plaintext.
	Certificate []byte
	// Served is every version that the plugin has. A plugin sends the list only to a goplugin host.
	Served []int
	// NetRPC means that the plugin serves net/rpc, and not gRPC.
	NetRPC bool
}

// String formats the line, without its newline.
func (l Line) String() string {
	fields := []string{
		coreVersion, strconv.Itoa(l.Version), l.Network, l.Address, "grpc",
		base64.RawStdEncoding.EncodeToString(l.Certificate),
	}
	if len(l.Served) > 0 {
		// The seventh field is hashicorp/go-plugin's, and "false" says that the broker is not multiplexed.
		fields = append(fields, "false", FormatVersions(l.Served))
	}
	return strings.Join(fields, "|")
}

// Parse reads a handshake. A line that starts with a number and a bar is taken
// to be a handshake, even if it is malformed. Any other line gives [ErrNotHandshake].
// With [ErrNetRPC], the line is whole.
func Parse(text string) (Line, error) {
	fields := strings.Split(strings.TrimSpace(text), "|")
	if len(fields) < 2 || !isNumber(fields[0]) {
		return Line{}, ErrNotHandshake
	}
	if fields[0] != coreVersion {
		return Line{}, fmt.Errorf("it speaks core protocol %.20s, and only core protocol 1 exists; its handshake must start with \"1|\"", fields[0])
	}
	if len(fields) < 4 {
		return Line{}, fmt.Errorf("malformed handshake %.80q: want 1|version|network|address|grpc|certificate", text)
	}
	version, err := strconv.Atoi(fields[1])
	if err != nil {
		return Line{}, fmt.Errorf("malformed handshake: the protocol version %.20q is not a number", fields[1])
	}
	netRPC := len(fields) == 4 || fields[4] == "netrpc"
	if !netRPC && fields[4] != "grpc" {
		return Line{}, fmt.Errorf("malformed handshake: the fifth field is %.20q, want \"grpc\"", fields[4])
	}
	line := Line{Version: version, Network: fields[2], Address: fields[3], NetRPC: netRPC}
	if err := CheckLocal(line.Network, line.Address); err != nil {
		return Line{}, err
	}
	if len(fields) > 5 && len(fields[5]) > maxNonCertificate {
		line.Certificate, err = parseCertificate(fields[5])
		if err != nil {
			return Line{}, fmt.Errorf("malformed handshake: the certificate must be DER in unpadded base64: %w", err)
		}
	}
	if len(fields) > 7 {
		line.Served = ParseVersions(fields[7])
	}
	if netRPC {
		return line, fmt.Errorf("%w; rebuild it to serve gRPC, or start it with hashicorp.Launch", ErrNetRPC)
	}
	return line, nil
}

// ParsePort reads Pulumi's handshake, which is a port on loopback.
func ParsePort(text string) (Line, error) {
	port := strings.TrimSpace(text)
	if !isNumber(port) {
		return Line{}, ErrNotHandshake
	}
	line := Line{Network: "tcp", Address: net.JoinHostPort("127.0.0.1", port)}
	if err := CheckLocal(line.Network, line.Address); err != nil {
		return Line{}, err
	}
	return line, nil
}

// CheckLocal refuses an address that could lead off this machine. It resolves no names.
func CheckLocal(network, address string) error {
	switch network {
	case "unix":
		// On Windows, two leading separators name another machine's share.
		remote := strings.HasPrefix(filepath.ToSlash(address), "//") && filepath.VolumeName(address) != ""
		if address == "" || remote {
			return fmt.Errorf("the socket path %.80q is not a local path", address)
		}
		return nil
	case "tcp":
		addr, err := netip.ParseAddrPort(Loopback(address))
		if err != nil || !addr.Addr().IsLoopback() || addr.Port() == 0 {
			return fmt.Errorf("the address %.80q is not local; want a Unix socket or a port on 127.0.0.1", address)
		}
		return nil
	default:
		return fmt.Errorf("the network %.20q is not local; want \"unix\" or \"tcp\"", network)
	}
}

// Loopback replaces the name localhost in a TCP address with 127.0.0.1, so that a resolver cannot redirect the connection.
func Loopback(address string) string {
	if port, ok := strings.CutPrefix(address, "localhost:"); ok {
		return "127.0.0.1:" + port
	}
	return address
}

func parseCertificate(field string) ([]byte, error) {
	der, err := base64.RawStdEncoding.DecodeString(field)
	if err != nil {
		return nil, err
	}
	_, err = x509.ParseCertificate(der)
	return der, err
}

func isNumber(s string) bool {
	return s != "" && strings.Trim(s, "0123456789") == ""
}
