package hashicorp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

// addresses translates between go-plugin and a plugin in a sandbox.
//
// go-plugin dials whatever a plugin names, so a confined plugin could have its host connect to any
// socket of the machine. It is given only sockets in a directory that the plugin cannot reach.
type addresses struct {
	child runner.Process
	relay *runner.Relay
	// life ends with the process.
	life context.Context
	end  context.CancelFunc

	mu    sync.Mutex
	count int
	// links has the original of each hard link, and ports the socket that leads to each TCP address.
	links, ports map[string]string
	forwarding   sync.WaitGroup
}

func (a *addresses) beginTranslating(child runner.Process, relay *runner.Relay) {
	a.child, a.relay = child, relay
	a.links, a.ports = map[string]string{}, map[string]string{}
	a.life, a.end = context.WithCancel(context.Background())
}

func (a *addresses) endTranslating() {
	if a.end == nil {
		return
	}
	a.mu.Lock()
	a.end()
	a.mu.Unlock()
	a.forwarding.Wait()
}

// PluginToHost is called for the plugin's handshake, and for each of its broker's offers.
func (a *addresses) PluginToHost(network, address string) (_, _ string, err error) {
	if !a.relay.Confined {
		return network, address, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.count++
	ours := filepath.Join(a.relay.Dir, strconv.Itoa(a.count))
	switch {
	case a.life.Err() != nil:
		return "", "", errors.New("the plugin has ended")
	case network == "tcp":
		ours, err = a.forward(address, ours)
	case network != "unix" || !strings.HasPrefix(filepath.Clean(address), a.child.Place().Dir+"/"):
		err = errNotOwnSocket
	default:
		err = a.link(address, ours)
	}
	if err != nil {
		return "", "", fmt.Errorf("the sandbox refused the address %.200q: %w", address, err)
	}
	return "unix", ours, nil
}

var errNotOwnSocket = errors.New("it is not a socket in the plugin's own directory")

// HostToPlugin is called for each offer of the host's broker.
func (a *addresses) HostToPlugin(network, address string) (_, _ string, err error) {
	place := a.child.Place()
	if network == "unix" && place.Owner != nil {
		err = os.Lchown(address, place.Owner.UID, -1)
	}
	if !a.relay.Confined {
		return network, address, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	theirs := filepath.Join(place.Dir, filepath.Base(address))
	return network, theirs, a.link(address, theirs)
}

// link needs the lock. A hard link costs a call nothing, and stays with the file that was checked,
// whatever the plugin puts in that file's place. No symbolic link can lead it out of the directory.
func (a *addresses) link(socket, name string) (err error) {
	dir, err := os.OpenRoot(a.relay.Dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	for link, original := range a.links {
		if _, err := dir.Lstat(original); err != nil {
			_ = dir.Remove(link) // What is left goes with the directory.
			delete(a.links, link)
		}
	}
	socket, name = a.within(socket), a.within(name)
	if err := dir.Link(socket, name); err != nil {
		return fmt.Errorf("%w: %w", errNotOwnSocket, plaintext.Error(err))
	}
	if info, err := dir.Lstat(name); err != nil || info.Mode().Type() != fs.ModeSocket {
		return errors.Join(errNotOwnSocket, dir.Remove(name))
	}
	a.links[name] = socket
	return nil
}

// within returns a path from the directory, given one that may be relative to the working directory.
func (a *addresses) within(path string) string {
	path, _ = filepath.Abs(path) // The link then fails.
	return strings.TrimPrefix(path, a.relay.Dir+"/")
}

// forward needs the lock. It returns a socket that leads to a port, which only the sandbox can dial.
func (a *addresses) forward(address, socket string) (string, error) {
	if known, ok := a.ports[address]; ok {
		return known, nil
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return "", err
	}
	a.ports[address] = socket
	context.AfterFunc(a.life, func() { _ = listener.Close() }) // The directory is about to be removed.
	a.forwarding.Go(func() {
		for {
			host, err := listener.Accept()
			if err != nil {
				return
			}
			a.forwarding.Go(func() { a.join(host, address) })
		}
	})
	return socket, nil
}

// join copies both ways until either side ends. A failure shows as the end of the connection.
func (a *addresses) join(host net.Conn, address string) {
	ctx, hangUp := context.WithCancel(a.life)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = host.Close() })
	plugin, err := a.child.Dial(ctx, "tcp", address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = plugin.Close() })
	a.forwarding.Go(func() {
		defer hangUp()
		_, _ = io.Copy(plugin, host)
	})
	_, _ = io.Copy(host, plugin)
}
