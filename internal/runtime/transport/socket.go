package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/handshake"
)

// The names of sockets and of their directories are random, in lower-case base 32.
const (
	nameLength   = 10
	nameAlphabet = "abcdefghijklmnopqrstuvwxyz234567"
)

// Place says where to listen. The zero value is any port on loopback.
type Place struct {
	// Dir holds Unix sockets. Empty means TCP.
	Dir string
	// Group, a name or a number, may use the sockets. See [Share] for Dir itself.
	Group string
	// Owner, if it is set, is given the sockets.
	Owner *Owner
	// MinPort and MaxPort bound a TCP port, if they are set.
	MinPort, MaxPort int
}

// Owner is a user other than this process's.
type Owner struct{ UID int }

// Listen opens a new local listener.
func (p Place) Listen() (net.Listener, error) {
	if p.Dir == "" {
		return p.listenTCP()
	}
	path := filepath.Join(p.Dir, randomName())
	listener, err := net.Listen("unix", path)
	// A cleaner of temporary files may have removed the directory of a long-lived plugin.
	if errors.Is(err, os.ErrNotExist) && IsOwnDir(p.Dir) {
		remakeErr := p.remakeDir()
		if remakeErr == nil {
			listener, err = net.Listen("unix", path)
		}
	}
	if err != nil {
		if runtime.GOOS == "windows" {
			return p.listenTCP()
		}
		return nil, err
	}
	err = Unmask(path)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if p.Group != "" {
		err := share(path, p.Group, 0o660, chmodWithin)
		if err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	if p.Owner != nil {
		err := os.Lchown(path, p.Owner.UID, -1)
		if err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return listener, nil
}

// remakeDir gives the directory back to those who could use it before.
func (p Place) remakeDir() error {
	err := makePrivateDir(p.Dir)
	if err == nil && p.Group != "" {
		err = Share(p.Dir, p.Group, GroupDirMode)
	}
	if err == nil && p.Owner != nil {
		err = os.Lchown(p.Dir, p.Owner.UID, -1)
	}
	return err
}

func (p Place) listenTCP() (net.Listener, error) {
	for port := p.MinPort; ; port++ {
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		if err == nil || port >= p.MaxPort {
			return listener, err
		}
	}
}

// Dial connects to an address, if it is local.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	err := handshake.CheckLocal(network, address)
	if err != nil {
		return nil, err
	}
	if network == "tcp" {
		address = handshake.Loopback(address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func randomName() string {
	return strings.ToLower(rand.Text()[:nameLength])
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
