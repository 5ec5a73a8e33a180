package shm

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// The host makes every region, and passes it down a lane's socket once TLS has authenticated both
// ends:
//
//	plugin ─▶ host   through TLS   its process id, as a big-endian u32
//	host ─▶ plugin   through TLS   a random token of 16 bytes, or zeros to decline
//	plugin ─▶ host   through TLS   1, to say that its TLS will read no further
//	host ─▶ plugin   on the socket one byte, with the region's descriptor
//	plugin ─▶ host   through TLS   1 if it has mapped the region, or 0 to decline
//
// TLS does not cover a descriptor, so a process that only relayed the TLS records could take the
// region or substitute its own. The host therefore asks the kernel who holds the socket's other
// end, and the plugin looks for the token. A sandbox has the host itself make that end for the
// plugin, so there the host asks who has sent the plugin's second message.

// Offer runs the host's part of the exchange, and charges the region to a budget. pid is the
// plugin's process id as far as the host knows it, which for a plugin in a sandbox is not the id
// that the plugin knows. Offer returns neither result if the lane must go on with TLS.
func Offer(secure io.ReadWriter, raw net.Conn, budget *memory.Budget, pid int) (*Conn, error) {
	var stated uint32
	err := binary.Read(secure, binary.BigEndian, &stated)
	if err != nil {
		return nil, err
	}
	socket, _ := raw.(*net.UnixConn)
	var conn *Conn
	var file *os.File
	var token [tokenSize]byte
	peer := peerPID(socket)
	isPlugin := func(id int) bool { return id != 0 && (id == int(stated) || id == pid) }
	bySender := !isPlugin(peer) && peer == os.Getpid() && nameSenders(socket, true) == nil
	if isPlugin(peer) || bySender {
		conn, file = create(socket, budget, &token)
	}
	_, err = secure.Write(token[:])
	if conn == nil {
		return nil, err
	}
	if bySender && !isPlugin(nextSender(socket)) {
		_ = file.Close() // Nothing has been written.
		file = nil
	}
	accepted, err := handOver(secure, socket, file)
	if !accepted {
		conn.unmap()
		return nil, err
	}
	return conn, nil
}

// create returns nil, and leaves the token empty, if the budget or the system has no room.
func create(socket *net.UnixConn, budget *memory.Budget, token *[tokenSize]byte) (*Conn, *os.File) {
	bell, err := newBell(socket)
	if err != nil {
		return nil, nil
	}
	fits := budget.TakeRegion(RegionSize)
	if !fits {
		return nil, nil
	}
	file, region, err := createRegion()
	if err != nil {
		budget.GiveRegion(RegionSize)
		return nil, nil
	}
	_, _ = rand.Read(token[:]) // It never fails.
	headerOf(region).token = *token
	host, plugin := halvesOf(region)
	host.open.Store(1)
	plugin.open.Store(1)
	conn := newConn(bell, host, plugin, func() {
		// A plugin can keep its own mapping, and must not thereby keep pages that the system
		// charges to the host.
		host.open.Store(0)
		discardPages(region)
		unmapRegion(region)
		budget.GiveRegion(RegionSize)
	})
	return conn, file
}

// handOver sends its byte alone if file is nil, and then accepts nothing.
func handOver(secure io.Reader, socket *net.UnixConn, file *os.File) (accepted bool, err error) {
	defer func() { _ = file.Close() }() // The mapping keeps the region.
	var answer [1]byte
	_, err = io.ReadFull(secure, answer[:])
	if err == nil {
		err = sendRegion(socket, file)
	}
	if err == nil {
		_, err = io.ReadFull(secure, answer[:])
	}
	return err == nil && file != nil && answer[0] == 1, err
}

// Accept runs the plugin's part of the exchange. It returns neither result if the lane must go on
// with TLS.
func Accept(secure io.ReadWriter, raw net.Conn) (*Conn, error) {
	var token [tokenSize]byte
	err := binary.Write(secure, binary.BigEndian, uint32(os.Getpid()))
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(secure, token[:])
	if err != nil || token == [tokenSize]byte{} {
		return nil, err
	}
	socket, ok := raw.(*net.UnixConn)
	if !ok {
		return nil, errors.New("the host offered shared memory on a socket that cannot carry it")
	}
	bell, err := newBell(socket)
	if err == nil {
		_, err = secure.Write([]byte{1})
	}
	if err != nil {
		return nil, err
	}
	region, err := receiveRegion(socket)
	if err != nil {
		return nil, err
	}
	if region != nil && !bytes.Equal(headerOf(region).token[:], token[:]) {
		unmapRegion(region)
		region = nil
	}
	if region == nil {
		_, err := secure.Write([]byte{0})
		return nil, err
	}
	_, err = secure.Write([]byte{1})
	if err != nil {
		unmapRegion(region)
		return nil, err
	}
	host, plugin := halvesOf(region)
	return newConn(bell, plugin, host, func() { unmapRegion(region) }), nil
}
