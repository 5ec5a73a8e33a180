package serve

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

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
	if s.plan.waiting() {
		announce = s.announceWaiting
	}
	announcement, err := announce(listener.Addr())
	if err != nil {
		_ = listener.Close() // Nobody has been told of it.
		return nil, "", err
	}
	return &mainListener{Listener: listener}, announcement, nil
}

// mainListener ends a plugin that has no descriptor left for its first connection.
// gRPC would retry in silence, and the host would report only a timeout.
type mainListener struct {
	net.Listener
	accepted bool
}

func (l *mainListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if !l.accepted && errors.Is(err, syscall.EMFILE) {
		return nil, fmt.Errorf("%w; raise the limit with ulimit -n", err) // gRPC does not retry after a wrapped error.
	}
	l.accepted = l.accepted || err == nil
	return conn, err
}

func (s *server) choosePlace() (err error) {
	if !s.plan.traits().PrivateSockets {
		return nil
	}
	// An unset or malformed bound reads as 0, which means any port.
	s.place.MinPort, _ = strconv.Atoi(s.sys.Launch.Getenv(handshake.EnvMinPort))
	s.place.MaxPort, _ = strconv.Atoi(s.sys.Launch.Getenv(handshake.EnvMaxPort))
	s.place.Group = s.sys.Launch.Getenv(handshake.EnvSocketGroup)
	switch dir := s.sys.Launch.Getenv(handshake.EnvSocketDir); {
	case s.plan.ourHost && transport.IsOwnDir(dir):
		s.place.Dir = dir // The host made the directory for this launch.
	case runtime.GOOS == "windows" && (!s.plan.waiting() || s.plan.traits().ForeignAttach):
		return nil // Foreign hosts expect TCP there.
	default:
		if s.place.Dir, err = transport.NewDir(dir); err != nil {
			return err
		}
		if s.ownsDir = true; s.place.Group != "" {
			return transport.Share(s.place.Dir, s.place.Group, 0o710)
		}
	}
	s.ownsDir = true
	return nil
}

func (s *server) announce(addr net.Addr) (string, error) {
	line := handshake.Line{Version: s.plan.protocol.Version, Network: addr.Network(), Address: addr.String()}
	if text := s.sys.Launch.Getenv(handshake.EnvClientCert); text != "" && s.plan.traits().PrivateSockets {
		host, err := mtls.DecodePEM(text)
		if err != nil {
			return "", fmt.Errorf("%s: %w", handshake.EnvClientCert, err)
		}
		if line.Certificate, err = s.secure(host); err != nil {
			return "", err
		}
	}
	if s.plan.ourHost {
		line.Served = s.plan.family.Versions()
		return "\n" + s.plan.protocol.Dialect().Announce(line), nil // The first newline ends any banner that has none.
	}
	multiplex, _ := strconv.ParseBool(s.sys.Launch.Getenv(handshake.EnvMultiplex))
	if multiplex {
		// A multiplexing host rejects this handshake, which lacks the seventh field, so tell the user how to fix that.
		_, _ = fmt.Fprintf(s.sys.Stderr, "[ERROR] %s does not multiplex its broker; generate it with hashicorp_adapter "+
			"and call go-plugin's Serve, or turn GRPCBrokerMultiplex off in the host\n", s.name())
	}
	if offered := handshake.ParseVersions(s.sys.Launch.Getenv(handshake.EnvVersions)); multiplex || len(offered) > 0 && !slices.Contains(offered, line.Version) {
		s.removeDir() // The host answers this line with SIGKILL, so there is no later chance.
	}
	return s.plan.protocol.Dialect().Announce(line), nil
}

// secure turns mutual TLS on, and returns the plugin's certificate.
func (s *server) secure(hostCertificate []byte) ([]byte, error) {
	identity, err := s.sys.Identity()
	if err != nil {
		return nil, err
	}
	s.transport.TLS = identity.Config(func() []byte { return hostCertificate })
	if !s.plan.ourHost && !s.plan.waiting() {
		mtls.AllowTLS12(s.transport.TLS, func() bool { return true })
	}
	return identity.Certificate, nil
}

// announceWaiting tells a person which variable attaches a host.
func (s *server) announceWaiting(addr net.Addr) (text string, err error) {
	details := attach.Details{Name: s.plan.waitingAs, PID: os.Getpid(), Network: addr.Network(), Address: addr.String()}
	for _, protocol := range s.plan.family {
		details.Protocols = append(details.Protocols, protocol.Describe())
	}
	if !s.plan.traits().ForeignAttach {
		if details.TLS, err = s.secureForAttach(); err != nil {
			return "", err
		}
	}
	waiting, err := s.plan.protocol.Dialect().AnnounceWaiting(details, s.place.Dir)
	return waiting.FirstLine + fmt.Sprintf("%s (pid %d) is waiting for a host. Run the host with:\n\n\t%s\n\nPress Ctrl-C to stop.\n",
		details.Name, details.PID, assignment(s.plan.protocol.Dialect().AttachVariable(s.plan.program), waiting.Value)), err
}

// assignment sets a variable in the system's usual shell, which on Windows is PowerShell.
func assignment(name, value string) string {
	if runtime.GOOS == "windows" {
		return fmt.Sprintf("$env:%s='%s'", name, strings.ReplaceAll(value, "'", "''"))
	}
	return fmt.Sprintf("%s='%s'", name, strings.ReplaceAll(value, "'", `'\''`))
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
