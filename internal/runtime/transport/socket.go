package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// maxDirLength leaves room for a socket's name within the shortest limit on a
// socket path, which is 103 bytes on macOS.
const maxDirLength = 80

// DirPrefix starts the name of every directory that [NewDir] makes.
const DirPrefix = "goplugin"

// NewDir makes a private directory for sockets, under the first of parent, the
// temporary directory and /tmp that can hold one.
func NewDir(parent string) (string, error) {
	var errs []error
	for _, base := range []string{parent, os.TempDir(), "/tmp"} {
		if base == "" {
			continue
		}
		base, err := filepath.Abs(base)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		dir := filepath.Join(base, DirPrefix+randomName())
		// A bar or a newline would break the handshake line. Windows falls back to TCP.
		if runtime.GOOS != "windows" && (len(dir) > maxDirLength || strings.ContainsAny(dir, "|\r\n")) {
			errs = append(errs, fmt.Errorf("%s cannot be part of a socket path", base))
			continue
		}
		if err := os.Mkdir(dir, 0o700); err != nil {
			errs = append(errs, err)
			continue
		}
		return dir, nil
	}
	return "", fmt.Errorf("no directory can hold a socket; set TMPDIR to a short, writable path: %w", errors.Join(errs...))
}

// Place says where to listen. The zero value is any port on loopback.
type Place struct {
	// Dir holds Unix sockets. Empty means TCP.
	Dir string
	// Group, a name or a number, may use Dir and its sockets.
	Group string
	// MinPort and MaxPort bound a TCP port, if they are set.
	MinPort, MaxPort int
}

// Listen opens a new local listener.
func (p Place) Listen() (net.Listener, error) {
	if p.Dir == "" {
		return p.listenTCP()
	}
	path := filepath.Join(p.Dir, randomName())
	listener, err := net.Listen("unix", path)
	if err != nil {
		if runtime.GOOS == "windows" {
			return p.listenTCP()
		}
		return nil, err
	}
	if p.Group != "" {
		if err := p.shareWithGroup(path); err != nil {
			return nil, errors.Join(fmt.Errorf("give group %s the socket: %w", p.Group, err), listener.Close())
		}
	}
	return listener, nil
}

func (p Place) listenTCP() (net.Listener, error) {
	for port := p.MinPort; ; port++ {
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		if err == nil || port >= p.MaxPort {
			return listener, err
		}
	}
}

func (p Place) shareWithGroup(socket string) error {
	gid, err := strconv.Atoi(p.Group)
	if err != nil {
		group, err := user.LookupGroup(p.Group)
		if err != nil {
			return err
		}
		if gid, err = strconv.Atoi(group.Gid); err != nil {
			return err
		}
	}
	return errors.Join(
		os.Chown(p.Dir, -1, gid), os.Chmod(p.Dir, 0o710),
		os.Chown(socket, -1, gid), os.Chmod(socket, 0o660),
	)
}

// Dial connects to an address, if it is local.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := handshake.CheckLocal(network, address); err != nil {
		return nil, err
	}
	if network == "tcp" {
		address = handshake.Loopback(address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func randomName() string {
	return strings.ToLower(rand.Text()[:10])
}

// Listening reports false only if it is certain that nothing listens at an address.
func Listening(network, address string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := Dial(ctx, network, address)
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	const refusedOnWindows = syscall.Errno(10061)
	return !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, refusedOnWindows) && !errors.Is(err, os.ErrNotExist)
}
