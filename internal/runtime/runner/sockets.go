package runner

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

// sockets is the directory and the keys that a host has for one process. Every runner's process embeds it.
type sockets struct {
	place transport.Place
	// identity and tls are zero for plaintext.
	identity mtls.Identity
	tls      *tls.Config
	// trusted is the plugin's certificate, which the host learns after it has begun to listen.
	trusted atomic.Pointer[[]byte]
	// modern means that the plugin is known to have TLS 1.3, so that the host accepts nothing older.
	modern atomic.Bool
	// owner is set, just before the start, if the process runs as another user.
	owner atomic.Pointer[transport.Owner]
}

func (s *sockets) Place() transport.Place {
	place := s.place
	place.Owner = s.owner.Load()
	return place
}

func (s *sockets) TLS() *tls.Config { return s.tls }

func (s *sockets) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := transport.Dial(ctx, network, address)
	// A foreign plugin inherits the host's umask, and does not undo its effect on a socket.
	if errors.Is(err, fs.ErrPermission) && filepath.Dir(address) == s.place.Dir && network == "unix" && transport.Unmask(address) == nil {
		return transport.Dial(ctx, network, address)
	}
	return conn, err
}

// makeDir makes the directory, unless the protocol uses TCP.
func (s *sockets) makeDir(r Request) (err error) {
	switch {
	case r.Relay != nil:
		s.place.Dir, err = r.Relay.pluginDir()
		return err
	case !r.dialect().Traits().PrivateSockets:
		return nil
	case r.SocketGroup == "" && len(r.Command.Customize) == 0:
		s.place.Dir, err = transport.NewDir("")
		return err
	}
	s.place.Dir, err = transport.NewReachableDir()
	if err != nil || r.SocketGroup == "" {
		return err
	}
	s.place.Group = r.SocketGroup
	if err := transport.Share(s.place.Dir, r.SocketGroup, transport.GroupDirMode); err != nil {
		return errors.Join(err, os.Remove(s.place.Dir))
	}
	return nil
}

// giveTo hands the directory, and the sockets that are in it already, to the user that the process runs as.
func (s *sockets) giveTo(uid, _ int) error {
	if s.place.Dir == "" || uid == os.Geteuid() {
		return nil
	}
	entries, err := os.ReadDir(s.place.Dir)
	for _, entry := range entries {
		err = errors.Join(err, os.Lchown(filepath.Join(s.place.Dir, entry.Name()), uid, -1))
	}
	s.owner.Store(&transport.Owner{UID: uid})
	return errors.Join(err, os.Lchown(s.place.Dir, uid, -1))
}

func (s *sockets) removeDir(output *logs.Output) {
	if s.place.Dir != "" {
		reportRemoval(output, os.RemoveAll(s.place.Dir))
	}
}

func reportRemoval(output *logs.Output, err error) {
	if err != nil {
		output.Log(slog.LevelWarn, "cannot remove the plugin's socket directory", "error", err)
	}
}

// secure turns mutual TLS on.
func (s *sockets) secure(identity mtls.Identity) {
	s.identity = identity
	s.trust(nil)
	s.tls = identity.Config(func() []byte { return *s.trusted.Load() })
	mtls.AllowTLS12(s.tls, func() bool { return !s.modern.Load() })
}

func (s *sockets) trust(certificate []byte) { s.trusted.Store(&certificate) }

// withKeys adds this host's TLS key and the plugin's certificate, so that a later host can authenticate.
func (s *sockets) withKeys(details attach.Details) (_ attach.Details, err error) {
	if s.tls != nil {
		details.TLS, err = attach.NewTLS(s.identity, *s.trusted.Load())
	}
	return details, err
}
