package goplugin

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// listen opens the plugin's socket, and returns the text for stdout that leads a host there.
func (s *server) listen() (net.Listener, string, error) {
	if err := s.choosePlace(); err != nil {
		return nil, "", err
	}
	listener, err := s.place.Listen()
	if err != nil {
		return nil, "", err
	}
	announce := s.announce
	if s.plan.debugName != "" {
		announce = s.announceDebug
	}
	announcement, err := announce(listener.Addr())
	if err != nil {
		_ = listener.Close() // Nobody has been told of it.
		return nil, "", err
	}
	return listener, announcement, nil
}

func (s *server) choosePlace() (err error) {
	if !s.plan.protocol.traits().PrivateSockets {
		return nil
	}
	// An unset or malformed bound reads as 0, which means any port.
	s.place.MinPort, _ = strconv.Atoi(s.sys.getenv(handshake.EnvMinPort))
	s.place.MaxPort, _ = strconv.Atoi(s.sys.getenv(handshake.EnvMaxPort))
	s.place.Group = s.sys.getenv(handshake.EnvSocketGroup)
	switch dir := s.sys.getenv(handshake.EnvSocketDir); {
	case s.plan.ourHost && strings.HasPrefix(filepath.Base(dir), transport.DirPrefix):
		s.place.Dir = dir // It was made for this launch.
	case runtime.GOOS == "windows" && (s.plan.debugName == "" || s.plan.protocol.traits().ForeignAttach):
		return nil // Foreign hosts expect TCP there.
	default:
		if s.place.Dir, err = transport.NewDir(dir); err != nil {
			return err
		}
	}
	s.ownsDir = true
	return nil
}

func (s *server) announce(addr net.Addr) (string, error) {
	line := handshake.Line{Version: s.plan.protocol.Version, Network: addr.Network(), Address: addr.String()}
	if text := s.sys.getenv(handshake.EnvClientCert); text != "" {
		host, err := mtls.DecodePEM(text)
		if err != nil {
			return "", fmt.Errorf("%s: %w", handshake.EnvClientCert, err)
		}
		if line.Certificate, err = s.secure(host); err != nil {
			return "", err
		}
	}
	if s.plan.ourHost {
		line.Served = versionsOf(s.plan.protocols)
		return "\n" + s.plan.protocol.dialect().Announce(line), nil // The first newline ends any banner that has none.
	}
	multiplex, _ := strconv.ParseBool(s.sys.getenv(handshake.EnvMultiplex))
	if multiplex {
		// The host refuses a handshake with no seventh field. This says what to do about it.
		_, _ = fmt.Fprintf(s.sys.stderr, "[ERROR] %s does not multiplex its broker; turn GRPCBrokerMultiplex off in the host\n", s.ownName())
	}
	if offered := handshake.ParseVersions(s.sys.getenv(handshake.EnvVersions)); multiplex || len(offered) > 0 && !slices.Contains(offered, line.Version) {
		s.removeDir() // The host answers this line with SIGKILL, so there is no later chance.
	}
	return s.plan.protocol.dialect().Announce(line), nil
}

// secure turns mutual TLS on, and returns the plugin's certificate.
func (s *server) secure(hostCertificate []byte) ([]byte, error) {
	identity, err := s.sys.identity()
	if err != nil {
		return nil, err
	}
	s.config.TLS = identity.Config(func() []byte { return hostCertificate })
	return identity.Certificate, nil
}

// announceDebug tells a person which variable attaches a host.
func (s *server) announceDebug(addr net.Addr) (text string, err error) {
	details := attach.Details{Name: s.plan.debugName, PID: os.Getpid(), Network: addr.Network(), Address: addr.String()}
	for _, protocol := range s.plan.protocols {
		details.Protocols = append(details.Protocols, protocol.describe())
	}
	if !s.plan.protocol.traits().ForeignAttach {
		if details.TLS, err = s.secureForAttach(); err != nil {
			return "", err
		}
	}
	waiting, err := s.plan.protocol.dialect().AnnounceWaiting(details, s.place.Dir)
	return waiting.FirstLine + fmt.Sprintf("%s (pid %d) is waiting for a host. Run the host with:\n\n\t%s='%s'\n\nPress Ctrl-C to stop.\n",
		details.Name, details.PID, s.plan.protocol.traits().AttachVariable, strings.ReplaceAll(waiting.Value, "'", `'\''`)), err
}

// secureForAttach makes the host's identity too, since there is no host yet to make its own.
func (s *server) secureForAttach() (*attach.TLS, error) {
	host, err := mtls.NewIdentity()
	if err != nil {
		return nil, err
	}
	certificate, err := s.secure(host.Certificate)
	if err != nil {
		return nil, err
	}
	return attach.NewTLS(host, certificate)
}
